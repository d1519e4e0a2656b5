/* Preloaded, this shifts the wall clock by the seconds in the file that CLOCK_SHIFT names.
   TIMER_SHIFT does the same for the clock that timeouts go by. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    const char *path = clock == CLOCK_REALTIME ? getenv("CLOCK_SHIFT") : clock == CLOCK_MONOTONIC ? getenv("TIMER_SHIFT") : NULL;
    int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file >= 0) {
        char seconds[32] = {0};
        if (read(file, seconds, sizeof seconds - 1) > 0) time->tv_sec += atoll(seconds);
        close(file);
    }
    return result;
}
