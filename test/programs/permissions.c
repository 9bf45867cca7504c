// What a process that is not root may do. Natively, only root can check it.
#include "check.h"

#include <grp.h>

enum { USER = 999, GROUP = 998, OTHER_GROUP = 997 };

static void be_refused(void) {
    CHECK(setgroups(1, &(gid_t){OTHER_GROUP}) == 0 && setgid(GROUP) == 0 && setuid(USER) == 0);
    FAILS(open("secret", O_RDONLY), EACCES);
    FAILS(open("public", O_WRONLY), EACCES);
    FAILS(truncate("public", 0), EACCES);
    FAILS(access("closed/file", F_OK), EACCES);
    FAILS(mkdir("new", 0700), EACCES);
    FAILS(unlink("public"), EACCES);
    FAILS(unlink("sticky/file"), EPERM);
    FAILS(chmod("public", 0666), EPERM);
    FAILS(kill(getppid(), SIGUSR1), EPERM);
    FAILS(chroot("."), EPERM);
    CHECK(has_text("public", "p") && has_text("of_group", "g"));
    put_text("sticky/own", "o");
    CHECK(status_of("sticky/own").st_uid == USER && chown("sticky/own", -1, OTHER_GROUP) == 0);
    FAILS(chown("sticky/own", 0, -1), EPERM);
    CHECK(unlink("sticky/own") == 0);
}

static void be_confined(void) {
    CHECK(chroot("closed") == 0 && chdir("/..") == 0 && lists("/", "file "));
    char folder[8];
    CHECK(strcmp(getcwd(folder, sizeof folder), "/") == 0);
}

CASE(modes_and_owners_are_obeyed) {
    if (geteuid() != 0) {
        return;
    }
    CHECK(mkdir("closed", 0700) == 0 && mkdir("sticky", 0) == 0 && chmod("sticky", 01777) == 0);
    put_text("secret", "s");
    put_text("public", "p");
    put_text("of_group", "g");
    put_text("closed/file", "");
    put_text("sticky/file", "");
    CHECK(chmod("secret", 0600) == 0 && chmod("public", 0644) == 0);
    CHECK(chown("of_group", 0, OTHER_GROUP) == 0 && chmod("of_group", 0640) == 0);
    CHECK(succeeds(start_child(be_refused)) && succeeds(start_child(be_confined)));
}
