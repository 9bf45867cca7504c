// Programs that are linked at the same address. The static build lies beside the dynamic one.
#include "concurrent.h"

static char state[4 * PAGE];

ROLE(sum) {
    for (int byte; (byte = get(STDIN_FILENO)) >= 0;) {
        CHECK(holds(state, sizeof state, state[0]));
        memset(state, state[0] + byte, sizeof state);
        put(STDOUT_FILENO, state[0]);
    }
    return 0;
}

struct peer {
    pid_t id;
    struct ends ends;
};

static struct peer start_peer(const char *path) {
    struct ends down = new_pipe(O_CLOEXEC);
    struct ends up = new_pipe(O_CLOEXEC);
    posix_spawn_file_actions_t actions;
    CHECK(posix_spawn_file_actions_init(&actions) == 0);
    CHECK(posix_spawn_file_actions_adddup2(&actions, down.in, STDIN_FILENO) == 0);
    CHECK(posix_spawn_file_actions_adddup2(&actions, up.out, STDOUT_FILENO) == 0);
    pid_t id = spawn(path, "@sum", &actions);
    CHECK(close(down.in) == 0 && close(up.out) == 0);
    return (struct peer){id, {up.in, down.out}};
}

CASE(it_talks_to_itself_and_to_another_program) {
    char other[PAGE] = "";
    CHECK((uintptr_t)state < GIB && readlink(SELF, other, sizeof other - 8) > 0);
    char *suffix = strrchr(other, '-');
    CHECK(suffix != NULL);
    memcpy(suffix, "-Static", sizeof "-Static");
    struct peer peers[] = {start_peer(SELF), start_peer(other)};
    for (int round = 1; round <= 20; round++) {
        for (int i = 0; i < 2; i++) {
            memset(state, -round, sizeof state);
            put(peers[i].ends.out, (char)(i + 1));
            CHECK(get(peers[i].ends.in) == round * (i + 1) && holds(state, sizeof state, -round));
        }
    }
    for (int i = 0; i < 2; i++) {
        CHECK(close(peers[i].ends.out) == 0 && reap(peers[i].id) == 0);
    }
}
