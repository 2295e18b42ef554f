// The harness for a file of cases. `PROGRAM CASE [twin]` runs one and prints nanoseconds per step.
// A twin does the same work without the stall. `BLAME` marks the lines that stall.
#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

typedef uint8_t u8;
typedef uint32_t u32;
typedef uint64_t u64;

#define RUN_SECONDS 0.3
#define KERNEL __attribute__((noipa))
// Keeps the compiler from turning a branch into a conditional move, or merging two chains.
#define KEEP(value) __asm__ volatile("" : "+r"(value))
#define NEW(type, count) ((type *)calloc(count, sizeof(type)))

static u64 generate_u64(void) {
    static u64 seed;
    u64 z = seed += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

static inline u32 *generate_integers(u64 n, u32 upper_bound) {
    u32 *v = NEW(u32, n);
    for (u64 i = 0; i < n; i++) v[i] = generate_u64() % upper_bound;
    return v;
}
static inline int compare_u32(const void *a, const void *b) { return (*(const u32 *)a > *(const u32 *)b) - (*(const u32 *)a < *(const u32 *)b); }
static inline u32 *sort_if(int condition, u32 *v, u64 n) {
    if (condition) qsort(v, n, sizeof *v, compare_u32);
    return v;
}
// Returns the indices 0 to n-1, shuffled if `shuffled` is set.
static inline u32 *generate_indices(u32 n, int shuffled) {
    u32 *v = NEW(u32, n);
    for (u32 i = 0; i < n; i++) {
        u32 j = shuffled ? generate_u64() % (i + 1) : i;
        v[i] = v[j], v[j] = i;
    }
    return v;
}
static inline double *generate_doubles(u64 n) {
    double *v = NEW(double, n);
    for (u64 i = 0; i < n; i++) v[i] = (generate_u64() >> 11) * 0x1p-53;
    return v;
}

// Returns zeroed, resident memory that is aligned to a huge page. `advice` is MADV_HUGEPAGE or MADV_NOHUGEPAGE.
static inline void *allocate_pages(size_t bytes, int advice) {
    const size_t huge_page_size = 2 << 20;
    bytes += -bytes % huge_page_size;
    char *start = (char *)mmap(0, bytes + huge_page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    start += -(uintptr_t)start % huge_page_size;
    madvise(start, bytes, advice);
    return memset(start, 0, bytes);
}

// The thread runs until the process exits.
static inline void start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, 0, run, argument)) abort();
}

static double get_cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

static volatile double result_sink;

// Starts the phase `measure`, so that a report can exclude the setup.
static void start_phase(void) {
    struct timespec now;
    FILE *phases = getenv("CW_PHASES") ? fopen(getenv("CW_PHASES"), "a") : 0;
    clock_gettime(CLOCK_REALTIME, &now);
    if (phases) fprintf(phases, "%ld.%09ld measure\n", (long)now.tv_sec, now.tv_nsec), fclose(phases);
}

#define MEASURE(steps, work) \
    { \
        start_phase(); \
        double start_time = get_cpu_seconds(), step_count = 0; \
        for (; get_cpu_seconds() < start_time + RUN_SECONDS; step_count += (steps)) result_sink = (double)(work); \
        printf("%.4f\n", (get_cpu_seconds() - start_time) * 1e9 / step_count); \
    }

// `label` is the expected cause or kind.
#define CASE(name, label) \
    if (argc > 1 && strcmp(argv[1], #name) == 0) return case_##name(argc > 2), 0
