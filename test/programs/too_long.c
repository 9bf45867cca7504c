// Mappings that the enclave refuses for their length. What Linux refuses depends on its memory and
// on vm.overcommit_memory, so these run only in the enclave.
#include "check.h"

#define TIB (1L << 40)

CASE(terabytes_of_memory_are_not_promised) {
    FAILS(mmap(NULL, TIB, RW, ANON, -1, 0), ENOMEM);
    FAILS(mprotect(map(TIB, PROT_NONE), TIB, RW), ENOMEM);
    FAILS(mremap(map(PAGE, RW), PAGE, TIB, MREMAP_MAYMOVE), ENOMEM);
    CHECK(mmap(NULL, TIB, RW, ANON | MAP_NORESERVE, -1, 0) != MAP_FAILED);
}

CASE(no_addresses_for_32_tib) {
    FAILS(mmap(NULL, 32 * TIB, PROT_NONE, ANON, -1, 0), ENOMEM);
    FAILS(mremap(map(PAGE, PROT_NONE), PAGE, 16 * TIB, MREMAP_MAYMOVE), ENOMEM);
}
