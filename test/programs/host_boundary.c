// Paths that would leave /host on the host. Enclave only. The harness puts `secret` beside the
// mounted folder, and in it the links `relative` and `absolute` to that file and `up` to `..`.
#include "check.h"

CASE(dot_dot_leads_to_the_enclave_root) {
    struct stat root = status_of("/");
    struct stat above = status_of("/host/..");
    CHECK(root.st_ino == above.st_ino && root.st_dev == above.st_dev);
    FAILS(open("/host/../secret", O_RDONLY), ENOENT);
    FAILS(openat(open("/host", O_RDONLY), "../secret", O_RDONLY), ENOENT);
}

CASE(links_that_leave_the_mount_are_refused) {
    const char *paths[] = {"/host/relative", "/host/absolute", "/host/up/secret"};
    for (size_t i = 0; i < COUNT(paths); i++) {
        FAILS(open(paths[i], O_RDONLY), EACCES);
        FAILS(truncate(paths[i], 0), EACCES);
        FAILS(chmod(paths[i], 0600), EACCES);
    }
    FAILS(unlink("/host/up/secret"), EACCES);
}

CASE(no_file_is_made_through_such_a_link) {
    FAILS(open("/host/up/planted", O_WRONLY | O_CREAT, 0600), EACCES);
    FAILS(open("/planted", O_RDONLY), ENOENT);
}

CASE(names_do_not_cross_the_mount) {
    FAILS(rename("/host/Occlum.json", "/host/../moved"), EXDEV);
    FAILS(link("/host/Occlum.json", "/host/../linked"), EXDEV);
}
