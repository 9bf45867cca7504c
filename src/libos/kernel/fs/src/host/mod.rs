//! The host's files and standard streams. Nothing about them is protected, but every answer is
//! checked to be one that an honest host could give.

mod directory;
mod fd;
mod node;
mod stream;

pub use self::directory::{root, root_at};
pub(crate) use self::node::Nodes;
pub use self::node::handle_of;
pub use self::stream::{adopt_stream, open_stream};
