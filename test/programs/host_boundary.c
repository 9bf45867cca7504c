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

CASE(links_resolve_inside_the_enclave) {
    const char *paths[] = {"/host/relative", "/host/absolute", "/host/up/secret"};
    for (size_t i = 0; i < COUNT(paths); i++) {
        FAILS(open(paths[i], O_RDONLY), ENOENT);
        FAILS(truncate(paths[i], 0), ENOENT);
        FAILS(chmod(paths[i], 0600), ENOENT);
    }
    FAILS(unlink("/host/up/secret"), ENOENT);
}

CASE(file_made_through_a_link_stays_in_the_enclave) {
    put_text("/host/up/planted", "text");
    CHECK(has_text("/planted", "text"));
}

CASE(names_do_not_cross_the_mount) {
    FAILS(rename("/host/Occlum.json", "/host/../moved"), EXDEV);
    FAILS(link("/host/Occlum.json", "/host/../linked"), EXDEV);
}
