// One case for each stall kind that C programs meet, with model-labelled kinds. See case.h.
#define _GNU_SOURCE
#include "../case.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

// The twin's table fits in L1.
KERNEL u32 run_automaton(const u32 *transitions, const u32 *symbols, u32 state, u64 count) {
    for (u64 i = 0; i < count; i++)
        state = transitions[state * 16 + symbols[i]]; // BLAME
    return state;
}
static void case_run_automaton(int twin) {
    u32 state_count = twin ? 128 : 1 << 16, *transitions = allocate_pages(state_count * 64, MADV_HUGEPAGE), state = 0;
    u32 *symbols = generate_integers(1 << 16, 16), *targets = generate_indices(state_count * 16, 1);
    for (u32 i = 0; i < state_count * 16; i++) transitions[i] = targets[i] / 16;
    MEASURE(1 << 16, state = run_automaton(transitions, symbols, generate_u64() % state_count, 1 << 16));
}

// One word of each cache line. The twin reads the same 64 records repeatedly.
struct order { u64 price, details[7]; };
KERNEL u64 sum_prices(const struct order *orders, u64 mask, u64 count) {
    u64 total = 0;
    for (u64 i = 0; i < count; i++)
        total += orders[i & mask].price; // BLAME
    return total;
}
static void case_sum_prices(int twin) {
    struct order *orders = allocate_pages(128 << 20, MADV_HUGEPAGE);
    MEASURE(1 << 21, sum_prices(orders, twin ? 63 : -1, 1 << 21));
}

// The rows of the image are 4096 bytes apart. The twin pads each by a line.
KERNEL u32 sum_columns(u32 *sums, const u32 *image, u64 pitch, u64 height, u64 width) {
    for (u64 x = 0; x < width; x++) {
        u32 sum = 0;
        for (u64 y = 0; y < height; y++)
            sum += image[y * pitch + x]; // BLAME
        sums[x] = sum;
    }
    return sums[0];
}
static void case_sum_columns(int twin) {
    u32 *image = allocate_pages(2 << 20, MADV_HUGEPAGE), *sums = NEW(u32, 1024);
    MEASURE(256 * 1024, sum_columns(sums, image, twin ? 1040 : 1024, 256, 1024));
}

// Each connection's header precedes its 4 KiB buffer. The twin's headers are adjacent.
struct connection { struct connection *next; u64 deadline; char buffer[]; };
KERNEL u64 count_expired(const struct connection *connection, u64 now, u64 count) {
    u64 expired_count = 0;
    while (count--) {
        expired_count += connection->deadline < now; // BLAME
        connection = connection->next; // BLAME
    }
    return expired_count;
}
static void case_count_expired(int twin) {
    u32 count = 4000, *order = generate_indices(count, 1);
    u64 size = twin ? 64 : 64 + 4096;
    char *pool = allocate_pages(count * size, MADV_NOHUGEPAGE);
    for (u32 i = 0; i < count; i++) ((struct connection *)(pool + order[i] * size))->next = (void *)(pool + order[(i + 1) % count] * size);
    MEASURE(40000, count_expired((void *)pool, 1, 40000));
}

// A 4-byte file header shifts each block's trailer across a page boundary. The twin has no header.
struct __attribute__((packed)) block { char payload[4088]; u64 sequence; };
KERNEL u64 stamp_blocks(volatile struct block *blocks, u64 count) {
    for (u64 i = 0; i < count; i++)
        blocks[i & 3].sequence = i; // BLAME
    return count;
}
static void case_stamp_blocks(int twin) {
    char *file = allocate_pages(1 << 16, MADV_NOHUGEPAGE);
    MEASURE(1e5, stamp_blocks((struct block *)(file + (twin ? 0 : 4)), 1e5));
}

// The key is written field by field, then hashed as one word. The twin hashes a key that was written long before.
union flow_key { struct { u32 address; uint16_t port; u8 protocol, flags; }; u64 word; };
KERNEL u64 hash_flows(volatile union flow_key *written, const volatile union flow_key *hashed, u64 count) {
    u64 hash = 0;
    for (u64 i = 0; i < count; i++) {
        written->address = i, written->port = i >> 3;
        hash ^= hashed->word * 0x9e3779b97f4a7c15; // BLAME
    }
    return hash;
}
static void case_hash_flows(int twin) {
    union flow_key *keys = NEW(union flow_key, 32);
    MEASURE(1e5, hash_flows(keys, keys + (twin ? 20 : 0), 1e5));
}

// Two threads take their work items from one counter. In the twin each has its own.
KERNEL u64 take_items(atomic_ulong *next_item, u64 count) {
    u64 result = 0;
    while (count--) {
        u64 item = atomic_fetch_add(next_item, 1); // BLAME
        result += item * item;
    }
    return result;
}
static void *take_items_forever(void *next_item) { for (;;) take_items(next_item, 1e4); return 0; }
static void case_take_items(int twin) {
    atomic_ulong *counters = allocate_pages(4096, MADV_NOHUGEPAGE);
    start_thread(take_items_forever, counters + (twin ? 64 : 0));
    MEASURE(2e4, take_items(counters, 2e4));
}

// The two threads' statistics are adjacent. The twin's are 512 bytes apart.
struct worker_statistics { atomic_ulong packet_count, byte_count; };
KERNEL u64 count_packets(struct worker_statistics *statistics, u64 count) {
    for (u64 i = 0; i < count; i++) {
        statistics->packet_count++; // BLAME
        statistics->byte_count += i & 1023; // BLAME
    }
    return count;
}
static void *count_packets_forever(void *statistics) { for (;;) count_packets(statistics, 1e4); return 0; }
static void case_count_packets(int twin) {
    struct worker_statistics *statistics = allocate_pages(4096, MADV_NOHUGEPAGE);
    start_thread(count_packets_forever, statistics + (twin ? 32 : 1));
    MEASURE(2e4, count_packets(statistics, 2e4));
}

// The tree is a path, so the recursion is as deep as the tree is large. The twin has many short paths.
struct node { struct node *left, *right; u64 weight; };
KERNEL u64 weigh_tree(const struct node *node) {
    u64 weight = node->weight;
    if (node->left) { weight += weigh_tree(node->left); KEEP(weight); } // BLAME
    if (node->right) { weight += weigh_tree(node->right); KEEP(weight); } // BLAME
    return weight; // BLAME
} // BLAME
static u64 weigh_forest(const struct node *nodes, u64 depth, u64 count) {
    u64 weight = 0;
    for (u64 round = 0; round < 64; round++)
        for (u64 root = 0; root < count; root += depth) weight += weigh_tree(nodes + root);
    return weight;
}
static void case_weigh_tree(int twin) {
    u64 count = 400, depth = twin ? 10 : count;
    struct node *nodes = NEW(struct node, count);
    for (u64 i = 0; i < count; i++)
        if ((i + 1) % depth) *(generate_u64() & 1 ? &nodes[i].left : &nodes[i].right) = &nodes[i + 1];
    MEASURE(64 * count, weigh_forest(nodes, depth, count));
}

// The twin multiplies by the reciprocal.
KERNEL double normalize_scores(double *scaled, const double *scores, double total, int use_reciprocal, u64 count) {
    for (u64 round = 0; round < 100; round++, total += 1) {
        if (use_reciprocal)
            for (u64 i = 0; i < count; i++) scaled[i] = scores[i] * (1 / total);
        else
            for (u64 i = 0; i < count; i++)
                scaled[i] = scores[i] / total; // BLAME
    }
    return scaled[0];
}
static void case_normalize_scores(int twin) {
    double *scores = generate_doubles(2100);
    MEASURE(1e5, normalize_scores(scores + 1040, scores, 7.3, twin, 1000));
}

// An echo of silence decays to denormals, and stays there. The twin's input is quiet but not zero.
KERNEL float apply_echo(float *delay_line, float input, u64 length) {
    for (u64 round = 0; round < 50; round++)
        for (u64 i = 0; i < length; i++)
            delay_line[i] = delay_line[i] * 0.95f + input; // BLAME
    return delay_line[0];
}
static void case_apply_echo(int twin) {
    float *delay_line = NEW(float, 2000);
    for (u64 i = 0; i < 2000; i++) delay_line[i] = 1e-39f;
    MEASURE(1e5, apply_echo(delay_line, twin ? 1e-20f : 0, 2000));
}

// The clock is read for each event. The twin reads it for every 1,024th.
KERNEL u64 stamp_events(u64 *stamps, u64 clock_mask, u64 count) {
    struct timespec now = {0};
    for (u64 i = 0; i < count; i++) {
        if ((i & clock_mask) == 0) clock_gettime(CLOCK_MONOTONIC, &now); // BLAME
        stamps[i & 255] = now.tv_nsec;
    }
    return stamps[0];
}
static void case_stamp_events(int twin) { u64 *stamps = NEW(u64, 256); MEASURE(1e5, stamp_events(stamps, twin ? 1023 : 0, 1e5)); }

// Each request has a new buffer, which the allocator maps and unmaps. The twin reuses one.
KERNEL u64 fill_response(u64 *response, u64 word_count) {
    for (u64 i = 0; i < word_count; i += 8)
        response[i] = i; // BLAME
    return word_count;
}
static u64 serve_request(u64 *reused_buffer) {
    const size_t bytes = 256 << 10;
    u64 *response = reused_buffer ?: mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fill_response(response, bytes / 8);
    return reused_buffer || munmap(response, bytes);
}
static u64 serve_requests(u64 *reused_buffer) {
    for (int i = 0; i < 20; i++) serve_request(reused_buffer);
    return 0;
}
static void case_fill_response(int twin) { u64 *buffer = twin ? NEW(u64, 32 << 10) : 0; MEASURE(20, serve_requests(buffer)); }

// The log is flushed after each line. The twin leaves that to the buffer.
KERNEL u64 write_log(FILE *log, int flushes, u64 count) {
    for (u64 i = 0; i < count; i++) {
        fputs_unlocked("GET /index.html 200\n", log);
        if (flushes) fflush_unlocked(log); // BLAME
    }
    return count;
}
static void case_write_log(int twin) { FILE *log = fopen("/dev/null", "w"); MEASURE(1e4, write_log(log, !twin, 1e4)); }

// No stall. The twin does eight bytes in each step.
KERNEL u64 mask_payload(u8 *payload, u64 key, int uses_words, u64 length) {
    for (u64 round = 0; round < 50; round++) {
        if (uses_words)
            for (u64 i = 0; i < length / 8; i++) ((u64 *)payload)[i] ^= key;
        else
            for (u64 i = 0; i < length; i++)
                payload[i] ^= key >> (i & 7) * 8; // BLAME
    }
    return payload[0];
}
static void case_mask_payload(int twin) { u8 *payload = NEW(u8, 4096); MEASURE(50 * 4096, mask_payload(payload, generate_u64(), twin, 4096)); }

int main(int argc, char **argv) {
    CASE(run_automaton, miss);
    CASE(sum_prices, bandwidth);
    CASE(sum_columns, conflict);
    CASE(count_expired, tlb);
    CASE(stamp_blocks, split);
    CASE(hash_flows, forward);
    CASE(take_items, sharing);
    CASE(count_packets, false_sharing);
    CASE(weigh_tree, return);
    CASE(normalize_scores, divide);
    CASE(apply_echo, denormal);
    CASE(stamp_events, serialize);
    CASE(fill_response, fault);
    CASE(write_log, syscall);
    CASE(mask_payload, throughput);
    return 2;
}
