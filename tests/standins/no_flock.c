/* Preloaded, a stand-in for a file system without flock, such as Cray's DVS. */
#include <errno.h>

enum { ENOTSUPP = 524 }; /* the kernel's own code, which libc has no name for */

int flock(int file, int operation) {
    (void)file, (void)operation;
    errno = ENOTSUPP;
    return -1;
}
