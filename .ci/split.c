// Spends 75% of its time in heavy and 25% in light. It prints its arguments, and exits with $STATUS.
#include <stdio.h>
#include <stdlib.h>

#define WORK(name, factor)                                         \
    __attribute__((noipa)) unsigned long name(unsigned long n) {   \
        unsigned long x = 1;                                       \
        for (unsigned long i = 0; i < n; i++) x = x * factor + i;  \
        return x;                                                  \
    }
WORK(heavy, 0x5851f42d4c957f2d)
WORK(light, 0x27bb2ee687b0b0fd)

static int get_env_int(const char *name, int default_value) { return getenv(name) ? atoi(getenv(name)) : default_value; }

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) printf("[%s]", argv[i]);
    for (int round = 0; round < get_env_int("ROUNDS", 2); round++) {
        heavy(75000000);
        light(25000000);
        fflush(stdout);
    }
    return get_env_int("STATUS", 0);
}
