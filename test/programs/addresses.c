// Says where a program's parts lie.
#include "check.h"

#include <pthread.h>

static void *own_stack(void *unused) {
    (void)unused;
    return __builtin_frame_address(0);
}

CASE(addresses) {
    pthread_t thread;
    void *other_stack = NULL;
    CHECK(pthread_create(&thread, NULL, own_stack, NULL) == 0);
    CHECK(pthread_join(thread, &other_stack) == 0);
    printf("program %p\nlibrary %p\n", (void *)&last_fault, (void *)strerror(ENOENT));
    printf("stack %p\nthread %p\n", __builtin_frame_address(0), other_stack);
    printf("break %p\nmapping %p\n", sbrk(0), (void *)map(MIB, RW));
}
