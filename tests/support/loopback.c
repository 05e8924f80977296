/* Preloaded into the test peers, which have no setting for it: they listen on loopback, not on every interface. */
#define _GNU_SOURCE
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t length) {
    if (address.__sockaddr__->sa_family != AF_INET) return syscall(SYS_bind, fd, address.__sockaddr__, length);
    struct sockaddr_in narrowed = *address.__sockaddr_in__;
    narrowed.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return syscall(SYS_bind, fd, &narrowed, sizeof narrowed);
}
