/*
 * Runs programs in the enclave of a built Bellows instance. Link with -locclum-pal.
 *
 * Every function but the first returns 0, or else -1 with errno set and the reason on standard
 * error. Any thread may call them. The calling program must be position-independent, and can
 * have one enclave in its life.
 */
#ifndef OCCLUM_PAL_API_H
#define OCCLUM_PAL_API_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OCCLUM_PAL_VERSION 2

typedef struct occlum_pal_attr {
    /* The instance's folder. */
    const char *instance_dir;
    /* One of the values of OCCLUM_LOG_LEVEL. NULL means "off". */
    const char *log_level;
} occlum_pal_attr_t;

#define OCCLUM_PAL_ATTR_INITVAL                                                                    \
    { ".", NULL }

/* The caller's descriptors. They are duplicated, so the caller may close its own at once. */
typedef struct occlum_stdio_fds {
    int stdin_fd;
    int stdout_fd;
    int stderr_fd;
} occlum_stdio_fds_t;

struct occlum_pal_create_process_args {
    /* An absolute path in the image, under one of the entry_points. */
    const char *path;
    /* The arguments and then NULL. The program's own argv[0] is taken from the path. */
    const char **argv;
    /* NAME=value entries and then NULL, or just NULL. Only names in env.untrusted are passed. */
    const char **env;
    /* NULL means 0, 1 and 2. */
    const struct occlum_stdio_fds *stdio;
    /* Receives the process's number in the enclave. */
    int *pid;
};

struct occlum_pal_exec_args {
    /* From occlum_pal_create_process. */
    int pid;
    /* Receives a status for the macros of <sys/wait.h>. */
    int *exit_value;
};

/* Returns OCCLUM_PAL_VERSION. */
int occlum_pal_get_version(void);

/* Loads the enclave and mounts its file systems. */
int occlum_pal_init(const struct occlum_pal_attr *attr);

/* Loads a program, and does not start it. */
int occlum_pal_create_process(struct occlum_pal_create_process_args *args);

/* Starts a loaded program, and waits for it to end. */
int occlum_pal_exec(struct occlum_pal_exec_args *args);

/* Sends SIGHUP, SIGINT, SIGQUIT, SIGTERM or SIGKILL to one process or, if pid is -1, to all. */
int occlum_pal_kill(int pid, int sig);

/* Waits for every process that was started, commits the stores and ends the enclave. */
int occlum_pal_destroy(void);

/* The same functions, by the names that enclave container runtimes look up. */
int pal_get_version(void);
int pal_init(const struct occlum_pal_attr *attr);
int pal_create_process(struct occlum_pal_create_process_args *args);
int pal_exec(struct occlum_pal_exec_args *args);
int pal_kill(int pid, int sig);
int pal_destroy(void);

#ifdef __cplusplus
}
#endif

#endif
