// The host's interfaces, and the details of datagrams. What it prints is compared with Linux.
#include "check.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/ioctl.h>

CASE(loopback_is_listed) {
    struct ifaddrs *all;
    CHECK(getifaddrs(&all) == 0);
    for (const struct ifaddrs *it = all; it != NULL; it = it->ifa_next) {
        // Others come and go with containers.
        if (strcmp(it->ifa_name, "lo") == 0) {
            printf("family %d, flags %#x\n", it->ifa_addr->sa_family, it->ifa_flags);
        }
    }
    freeifaddrs(all);
    struct ifreq request = {.ifr_name = "lo"};
    int file = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(ioctl(file, SIOCGIFMTU, &request) == 0);
    printf("index %u, MTU %d\n", if_nametoindex("lo"), request.ifr_mtu);
    CHECK(ioctl(file, SIOCGIFNETMASK, &request) == 0);
    puts(inet_ntoa(((struct sockaddr_in *)&request.ifr_netmask)->sin_addr));
    FAILS(ioctl(file, SIOCGIFMTU, &(struct ifreq){.ifr_name = "none"}), ENODEV);
}

CASE(a_datagram_carries_its_lifetime) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    const int on = 1;
    int file = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(bind(file, (void *)&address, length) == 0);
    CHECK(getsockname(file, (void *)&address, &length) == 0);
    CHECK(setsockopt(file, IPPROTO_IP, IP_RECVTTL, &on, sizeof on) == 0);
    char byte = 'x';
    const int ttl = 42;
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
    } control = {{CMSG_LEN(sizeof ttl), IPPROTO_IP, IP_TTL}};
    memcpy(CMSG_DATA(&control.header), &ttl, sizeof ttl);
    struct iovec part = {&byte, 1};
    struct msghdr message = {&address, length, &part, 1, &control, sizeof control, 0};
    CHECK(sendmsg(file, &message, 0) == 1);
    memset(&control, 0, sizeof control);
    CHECK(recvmsg(file, &message, 0) == 1);
    CHECK(control.header.cmsg_type == IP_TTL &&
          memcmp(CMSG_DATA(&control.header), &ttl, sizeof ttl) == 0);
}
