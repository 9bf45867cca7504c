// Changes to files that exist before start. Run it with -C, where each case's folder holds `file`
// ("original"), `folder/inner` ("inner") and `link`, which leads to `file`.
#include "check.h"

CASE(files_are_as_built) {
    CHECK(lists(".", "file folder link ") && has_text("link", "original"));
    CHECK(status_of("file").st_size == 8 && S_ISDIR(status_of("folder").st_mode));
}

CASE(write_keeps_the_rest_and_reaches_earlier_readers) {
    char text[8];
    int reader = open("file", O_RDONLY);
    ino_t inode = status_of("file").st_ino;
    CHECK(pwrite(open("link", O_WRONLY), "XY", 2, 2) == 2 && status_of("file").st_ino == inode);
    CHECK(read(reader, text, 8) == 8 && memcmp(text, "orXYinal", 8) == 0);
}

CASE(truncated_bytes_do_not_return) {
    char text[8];
    CHECK(truncate("file", 2) == 0 && truncate("file", 8) == 0);
    CHECK(read(open("file", O_RDONLY), text, 8) == 8 && memcmp(text, "or\0\0\0\0\0\0", 8) == 0);
}

CASE(shared_mapping_changes_the_file) {
    char *p = mmap(NULL, PAGE, RW, MAP_SHARED, open("file", O_RDWR), 0);
    CHECK(p != MAP_FAILED);
    *p = 'O';
    CHECK(munmap(p, PAGE) == 0 && has_text("file", "Original"));
}

CASE(deleted_file_stays_deleted) {
    CHECK(unlink("file") == 0 && lists(".", "folder link "));
    FAILS(open("link", O_RDONLY), ENOENT);
    CHECK(open("file", O_CREAT | O_EXCL | O_WRONLY, 0644) >= 0 && has_text("file", ""));
}

CASE(remade_folder_is_empty) {
    FAILS(rmdir("folder"), ENOTEMPTY);
    CHECK(unlink("folder/inner") == 0 && rmdir("folder") == 0);
    CHECK(mkdir("folder", 0755) == 0 && lists("folder", ""));
}

CASE(file_is_renamed_over_another) {
    CHECK(rename("file", "folder/inner") == 0 && has_text("folder/inner", "original"));
    CHECK(lists(".", "folder link ") && lists("folder", "inner "));
}

CASE(new_and_old_entries_are_listed_together) {
    put_text("folder/added", "");
    CHECK(lists("folder", "added inner "));
}

CASE(renamed_folder_keeps_its_files) {
    CHECK(rename("folder", "moved") == 0 && has_text("moved/inner", "inner"));
    CHECK(lists(".", "file link moved "));
}
