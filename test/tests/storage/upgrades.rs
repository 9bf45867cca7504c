//! What shows of a rebuilt image, where programs have changed the last one's files.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::{Duration, SystemTime};

use bellows_test::{Instance, Outcome, Program};

use crate::{BLOCK, MIB};

/// An instance with a shell, whose scripts work in `/app`.
struct App(Instance);

impl App {
    fn with(names: &[&str]) -> Self {
        let app = Self(Instance::new([]));
        let tools = [
            "sh", "cat", "chown", "chmod", "ln", "mv", "rm", "touch", "stat", "ls",
        ];
        let tools = tools.map(|name| format!("/bin/{name}"));
        app.0.add(&tools.each_ref().map(String::as_str));
        app.put(names, "old\n", 1000);
        app
    }

    fn put(&self, names: &[&str], text: &str, mtime: u64) {
        for name in names {
            let path = format!("image/app/{name}");
            self.0.write(&path, text);
            let file = File::open(self.0.path(&path)).unwrap();
            file.set_permissions(PermissionsExt::from_mode(0o644))
                .unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(mtime))
                .unwrap();
        }
    }

    fn link(&self, name: &str, target: &str) {
        symlink(target, self.0.path(&format!("image/app/{name}"))).unwrap();
    }

    fn remove(&self, names: &str) {
        self.0
            .script(&format!("cd image/app; rm -r {names}"))
            .success();
    }

    #[track_caller]
    fn shell(&self, script: &str) -> Outcome {
        let script = format!("cd /app; {script}");
        self.0.run().output("/bin/sh", &["-ec", &script]).success()
    }

    /// The output of a run that has no news.
    #[track_caller]
    fn quiet(&self, script: &str) -> String {
        let outcome = self.shell(script);
        assert_eq!(outcome.stderr, "");
        outcome.stdout
    }
}

/// The paths that a run's messages name.
fn named(outcome: &Outcome) -> Vec<&str> {
    let words = outcome.stderr.split([' ', ',', '\n']);
    let mut paths: Vec<_> = words.filter(|word| word.starts_with("/app")).collect();
    paths.sort_unstable();
    paths
}

#[test]
fn attributes_and_names_stay_and_the_new_content_shows() {
    let names = [
        "owned",
        "private",
        "touched",
        "moved",
        "linked",
        "deep/er/file",
    ];
    let app = App::with(&names);
    app.put(&["same"], "same\n", 1000);
    app.link("current", "owned");
    app.0.build();
    app.quiet(
        "chown -R 999 .; chmod 600 private; touch -d @5 touched same; mv moved arrived
         ln linked twin; mv deep/er shallow; mv shallow/file shallow/renamed",
    );

    app.put(&names, "newer\n", 2000);
    app.put(&["same"], "same\n", 2000);
    app.0
        .script("cd image/app; chmod 755 owned private")
        .success();
    app.remove("current");
    app.link("current", "same");
    app.0.build();
    let files = "owned private touched arrived linked twin shallow/renamed";
    assert_eq!(
        app.quiet(&format!("cat {files} current")),
        "newer\n".repeat(7) + "same\n"
    );
    assert_eq!(
        app.quiet(&format!("stat -c '%u %a %s %Y %h' {files} same")),
        "999 755 6 2000 1\n999 600 6 2000 1\n999 644 6 2000 1\n999 644 6 2000 1\n\
         999 644 6 2000 2\n999 644 6 2000 2\n999 644 6 2000 1\n999 644 5 5 1\n"
    );
}

#[test]
fn none_of_that_takes_the_files_room() {
    let app = App::with(&[]);
    let many = Vec::from_iter((0..600).map(|number| format!("many/{number}")));
    app.put(
        &Vec::from_iter(many.iter().map(String::as_str)),
        "old\n",
        1000,
    );
    app.put(&["large"], &"x".repeat(4 << 20), 1000);
    app.0.build();
    app.quiet("chown -R 1 .; chmod 600 large; mv large moved; ln moved twin");
    let size = fs::metadata(app.0.store()).unwrap().len();
    assert!(size < MIB, "{size}");

    app.remove("many/?*0");
    app.0.build();
    assert_eq!(app.quiet("ls many").lines().count(), 600 - 59);
}

#[test]
fn what_the_image_drops_or_replaces_goes_unless_it_holds_a_programs_files() {
    let app = App::with(&[
        "dropped",
        "to_folder",
        "to_link",
        "moved",
        "a/b/c",
        "to_file/c",
        "data/c",
    ]);
    app.0.build();
    app.quiet("chown -R 999 .; mv moved arrived; ln arrived twin; echo mine >data/mine");

    app.remove("*");
    app.put(&["to_folder/inner", "to_file"], "new\n", 2000);
    app.link("to_link", "to_file");
    app.0.build();
    let first = app.shell("ls . data; cat to_folder/inner to_file to_link; stat -c %h .");
    assert_eq!(
        first.stdout,
        ".:\ndata\nto_file\nto_folder\nto_link\n\ndata:\nmine\nnew\nnew\nnew\n4\n"
    );
    assert_eq!(named(&first), ["/app/moved"; 2]);
    assert_eq!(app.quiet("cat data/mine"), "mine\n");
}

#[test]
fn a_changed_file_that_hides_a_newer_one_is_named_once() {
    let names = [
        "appended",
        "owned_first",
        "replaced",
        "remade",
        "removed",
        "odd\x1b",
    ];
    let app = App::with(&names);
    app.put(&["unchanged", "agreed"], "old\n", 1000);
    app.0.build();
    app.quiet(
        "chown 1 owned_first; rm remade removed; echo mine >secret; mv secret replaced
         for name in appended owned_first remade unchanged made odd*; do echo mine >>$name; done
         echo new >agreed",
    );
    app.quiet("true");

    for version in ["new\n", "newest\n"] {
        app.put(&names, version, 2000);
        app.put(&["made"], version, 2000);
        app.put(&["agreed"], "new\n", 2000);
        app.put(&["unchanged"], "old\n", 2000);
        app.0.build();
        let before = fs::read(app.0.store()).unwrap();
        app.0
            .occlum("export", &["/app/appended", version.trim()])
            .success();
        assert!(fs::read(app.0.store()).unwrap() == before);

        let first = app.shell("true");
        let hidden = [
            "appended",
            "made",
            "odd\\u{1b}",
            "owned_first",
            "remade",
            "replaced",
        ];
        assert_eq!(named(&first), hidden.map(|name| format!("/app/{name}")));
        assert_eq!(
            app.quiet("cat appended made; test ! -e removed"),
            "old\nmine\nmine\n"
        );
    }
    app.put(&["unrelated"], "new\n", 3000);
    app.0.build();
    app.quiet("true");

    app.put(&["made"], "for a server\n", 4000);
    app.0.build();
    let started = app.0.occlum("start", &[]);
    app.0.occlum("stop", &[]).success();
    assert_eq!(named(&started), ["/app/made"]);
}

#[test]
fn a_later_change_of_content_starts_from_the_images() {
    let program = Program::compile("upgrading");
    let instance = Instance::new([&program]);
    for name in ["one", "two", "three", "four", "five", "six"] {
        instance.write(&format!("image/data/{name}"), &"i".repeat(3 * BLOCK));
    }
    instance.build();
    let pass = |cases: &[&str]| {
        let args = [&["-C", "/data"], cases].concat();
        instance.run().output(&program.path, &args).success();
    };
    let cases = ["changes_attributes", "changes_content", "finds_the_changes"];
    pass(&cases);
    instance.forget_files();
    cases.iter().for_each(|case| pass(&[case]));
}
