// A program with callers, inlined code, threads, waits and many phases. It exits with status 3, which is a caveat.
// With an argument, index_words does four times the work.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define STEP_COUNT 12
#define ITERATIONS_PER_UNIT 1000000

static pthread_mutex_t table_mutex = PTHREAD_MUTEX_INITIALIZER;
static volatile unsigned long checksum;

static void start_phase(const char *name) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  FILE *file = fopen(getenv("CW_PHASES"), "a");
  fprintf(file, "%ld.%09ld %s\n", now.tv_sec, now.tv_nsec, name);
  fclose(file);
}

static inline __attribute__((always_inline)) unsigned long mix_bits(unsigned long value) {
  return (value ^ value >> 29) * 0xbf58476d1ce4e5b9;
}

static __attribute__((noipa)) unsigned long hash_block(long unit_count) {
  unsigned long hash = checksum | 1;
  for (long index = 0; index < unit_count * ITERATIONS_PER_UNIT; index++) hash = mix_bits(hash + index);
  return hash;
}

static __attribute__((noipa)) void divide_totals(long unit_count) {
  for (long index = 1; index < unit_count * ITERATIONS_PER_UNIT; index++) checksum = (checksum | 1ul << 62) / index;
}

static __attribute__((noipa)) void parse_input(void) { checksum += hash_block(60); }

static __attribute__((noipa)) void index_words(long unit_count) { checksum += hash_block(unit_count); }

static void *run_worker(void *name) {
  pthread_setname_np(pthread_self(), name);
  pthread_mutex_lock(&table_mutex);
  divide_totals(10);
  pthread_mutex_unlock(&table_mutex);
  return NULL;
}

int main(int argument_count, char **arguments) {
  (void)arguments;
  start_phase("parse");
  parse_input();
  start_phase("index");
  index_words(argument_count > 1 ? 160 : 40);

  start_phase("merge_the_partial_results_of_all_workers_under_one_lock");
  char *names[] = {"worker-1", "worker-2"};
  pthread_t threads[2];
  for (int index = 0; index < 2; index++) pthread_create(&threads[index], NULL, run_worker, names[index]);
  for (int index = 0; index < 2; index++) pthread_join(threads[index], NULL);
  start_phase("idle");
  usleep(100000);

  for (int step = 1; step <= STEP_COUNT; step++) {
    char name[16];
    snprintf(name, sizeof name, "step%d", step);
    start_phase(name);
    checksum += hash_block(3);
  }
  return 3;
}
