// What every C library and every way of linking must get right. Run it with -C.
#include "check.h"

static _Thread_local volatile int thread_data = 7;
static volatile int data = 9;
static char bss[3 * PAGE + 5];

CASE(data_bss_and_thread_storage_are_set_up) {
    CHECK(thread_data++ == 7 && data++ == 9 && holds(bss, sizeof bss, 0));
}

CASE(text_and_constants_are_read_only) {
    CHECK(try_write((void *)holds) == SIGSEGV && try_write("constant") == SIGSEGV);
}

CASE(malloc_serves_small_and_large_blocks) {
    char *block = NULL;
    for (long length = 16; length <= 4 * MIB; length *= 2) {
        char *grown = realloc(block, length);
        CHECK(grown != NULL && (length == 16 || holds(grown, length / 2, 1)));
        block = memset(grown, 1, length);
    }
    free(block);
}

CASE(common_calls_repeat) {
    for (int i = 0; i < 200; i++) {
        put_text("f", "text");
        CHECK(has_text("f", "text") && status_of("f").st_size == 4 && unlink("f") == 0);
        CHECK(munmap(map_filled(PAGE, 1), PAGE) == 0);
    }
}
