use bellows_fake::Host;
use bellows_fs::pipe;
use linux_raw_sys::errno::{EAGAIN, EPIPE};

use crate::system::boot;

#[test]
fn a_pipe_fills_drains_in_order_and_tells_of_a_closed_end() {
    let thread = boot(&Host::default());
    let [reader, writer] = pipe::pair(thread.files.vfs, 0);
    let sent: Vec<u8> = (0..=250).cycle().take(100_000).collect();
    let len = writer.write(&thread, None, &sent, 0).unwrap();
    assert_eq!(len, 1 << 16);
    assert_eq!(
        writer.write(&thread, None, b"x", 0).unwrap_err().errno,
        EAGAIN
    );
    let mut received = vec![0; sent.len()];
    assert_eq!(reader.read(&thread, None, &mut received).unwrap(), len);
    assert!(received[..len] == sent[..len]);
    drop(reader);
    assert_eq!(
        writer.write(&thread, None, b"x", 0).unwrap_err().errno,
        EPIPE
    );
}
