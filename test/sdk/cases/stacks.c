// Stacks that grow from the first stage, and faults that interrupt the manager.
#include "cases.h"

// Runs `work` with the stack this much deeper. The stack grows as that is touched.
__attribute__((noinline)) static void deeper(size_t len, void (*work)(void)) {
    volatile char *room = __builtin_alloca(len + 1);
    room[0] = 0;
    work();
    room[0] = 0;
}

// Runs `work` with this much of the stack left committed.
static void near_the_edge(size_t left, void (*work)(void)) {
    char *stack = (char *)self() - THREAD_DATA + STACK_LIMIT;
    char *edge = (char *)self() - THREAD_DATA + STACK_MIN - 4 * PAGE;
    OK(mm_commit(edge, 4 * PAGE));
    OK(mm_uncommit(stack, edge - stack));
    self()->stack_committed = edge;
    deeper((char *)__builtin_frame_address(0) - edge - left, work);
}

static void every_kind_of_call(void) {
    char *start = region(&user, 24, DEMAND);
    write_all(start, 8, 1);
    OK(sgx_mm_commit_data(start + 8 * PAGE, 2 * PAGE, start, R));
    OK(sgx_mm_commit(start + 10 * PAGE, 14 * PAGE));
    OK(sgx_mm_modify_permissions(start, 2 * PAGE, NONE));
    *(struct tcs *)(start + 23 * PAGE) = thread_tcs(1, 0);
    OK(sgx_mm_modify_type(start + 23 * PAGE, PAGE, TYPE_TCS));
    OK(sgx_mm_uncommit(start, 12 * PAGE));
    OK(sgx_mm_dealloc(start, 24 * PAGE));
    OK(mm_dealloc(region(&runtime, 4, NOW | DEMAND | GROWSDOWN), 4 * PAGE));
}

static void descend(void) {
    volatile char *room = NULL;
    for (size_t page = 0; page < 80; page++) {
        room = __builtin_alloca(PAGE);
        room[0] = 1;
    }
}

CASE(a_stack_grows_in_the_first_stage_with_no_host_call) {
    size_t growths = 0;
    EXPECT(COUNT(host_calls, growths = COUNT(stack_growths, descend())), 0);
    CHECK(growths > 0 && growths <= 10);
    print("first_stage_bytes", self()->first_stage_bytes);
}

CASE(a_stack_grows_at_any_depth_in_the_manager) {
    // Until the calls fit in what is left.
    size_t left = 64;
    while (COUNT(stack_growths, near_the_edge(left, every_kind_of_call)) > 0) {
        left += 104;
    }
    CHECK(left > 3000);
}

static void commit_own_stack(void) {
    OK(mm_commit(self()->stack_committed - PAGE, PAGE));
}

CASE(a_stack_grows_onto_the_page_that_its_thread_is_committing) {
    for (size_t left = 16; left < 600; left += 16) {
        near_the_edge(left, commit_own_stack);
    }
}

static void do_nothing(void) {}

static void grow_in_the_hook(void) {
    char *stack = enclave + THREADS + STACK_LIMIT;
    char *here = __builtin_frame_address(0);
    if (self()->stack_committed > stack + 20 * PAGE) {
        meddling.in_hooks = NULL;
        deeper(here - self()->stack_committed + 8 * PAGE, do_nothing);
        meddling.in_hooks = grow_in_the_hook;
    }
}

CASE(a_stack_grows_while_its_thread_holds_the_locks) {
    meddling.in_hooks = grow_in_the_hook;
    CHECK(COUNT(stack_growths, every_kind_of_call()) >= 5);
}

static char *committed_page;

// With AEX-Notify, the SDK reports even the faults that the kernel has repaired.
static void report_a_repaired_fault(void) {
    meddling.in_hooks = NULL;
    EXPECT(manager_handler(&(struct fault){committed_page, 0, 0}), CONTINUE);
    EXPECT(manager_handler(&(struct fault){self()->call->text, PF_WRITE, 0}), CONTINUE);
    meddling.in_hooks = report_a_repaired_fault;
}

CASE(a_fault_inside_the_manager_is_retried) {
    committed_page = filled(1, 1);
    meddling.in_hooks = report_a_repaired_fault;
    every_kind_of_call();
}

static void call_back(void) {
    meddling.in_hooks = NULL;
    EXPECT(sgx_mm_commit(committed_page, PAGE), FAULT);
    EXPECT(sgx_mm_dealloc(committed_page, PAGE), FAULT);
    meddling.in_hooks = call_back;
}

CASE(a_hook_that_calls_back_is_refused_and_does_not_hang) {
    committed_page = filled(1, 1);
    meddling.in_hooks = call_back;
    every_kind_of_call();
}

static void touch_a_hole(void) {
    write_all(USER_START + 100 * MB, 1, 1);
}

CASE(aborts_if_a_fault_inside_the_manager_never_ends) {
    print("reached", 1);
    meddling.in_hooks = touch_a_hole;
    region(&user, 1, NOW);
}

static void churn(void) {
    every_kind_of_call();
    write_all(region(&user, 3000, DEMAND), 3000, 1);
}

CASE(stack_use_of_every_call) {
    descend();
    print("bytes", stack_use(churn, 64 * KB));
}

static void commit_loaded_page(void) {
    OK(mm_commit(enclave + HEAP, PAGE));
}

// The SDK's first-stage handler does this, on 1,024 bytes of which it uses half itself.
CASE(loaded_pages_are_committed_on_a_small_stack) {
    EXPECT(COUNT(stack_growths, near_the_edge(600, commit_loaded_page)), 0);
}
