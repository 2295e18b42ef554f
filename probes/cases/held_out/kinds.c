// Held-out cases with model-labelled kinds: score them, but do not tune the model to them. See case.h.
#define _GNU_SOURCE
#include "../case.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

// A dictionary's codes refer to their prefixes, all within the L2 cache. The twin's dictionary fits in L1.
struct code { u32 prefix; u8 suffix; };
KERNEL u32 expand_code(u8 *text, const struct code *codes, u32 code, u64 length) {
    for (u64 i = 0; i < length; i++) {
        text[i & 1023] = codes[code].suffix; // BLAME
        code = codes[code].prefix; // BLAME
    }
    return code;
}
static void case_expand_code(int twin) {
    u32 count = twin ? 1024 : 28000, *order = generate_indices(count, 1);
    struct code *codes = allocate_pages(count * sizeof *codes, MADV_HUGEPAGE);
    u8 *text = NEW(u8, 1024);
    for (u32 i = 0; i < count; i++) codes[order[i]].prefix = order[(i + 1) % count];
    MEASURE(1e5, expand_code(text, codes, 0, 1e5));
}

// Twenty-four channel buffers of 64 KiB are mixed sample by sample. The twin staggers them by a line.
KERNEL int mix_channels(int *mixed, int *const *channels, u64 channel_count, u64 length) {
    for (u64 i = 0; i < length; i++) {
        int sum = 0;
        for (u64 channel = 0; channel < channel_count; channel++)
            sum += channels[channel][i]; // BLAME
        mixed[i] = sum;
    }
    return mixed[0];
}
static void case_mix_channels(int twin) {
    int *pool = allocate_pages(2 << 20, MADV_HUGEPAGE), *channels[24], *mixed = NEW(int, 2048);
    for (u64 channel = 0; channel < 24; channel++) channels[channel] = pool + channel * (16384 + (twin ? 16 : 0));
    MEASURE(24 * 2048, mix_channels(mixed, channels, 24, 2048));
}

// A sparse table has one live counter on each of 5,000 pages. The twin has one in each of 5,000 adjacent lines.
KERNEL u32 count_visits(u32 *table, const u32 *slots, u64 count) {
    for (u64 round = 0; round < 10; round++)
        for (u64 i = 0; i < count; i++)
            table[slots[i]]++; // BLAME
    return table[0];
}
static void case_count_visits(int twin) {
    u32 *table = allocate_pages(5000 * 4096, MADV_NOHUGEPAGE), *slots = generate_indices(5000, 1);
    for (u32 i = 0; i < 5000; i++) slots[i] = twin ? slots[i] * 16 : slots[i] * 1024 + generate_u64() % 1024;
    MEASURE(50000, count_visits(table, slots, 5000));
}

// The 16-byte identifier of each 64-byte record crosses a cache line. The twin's records are aligned.
typedef u64 identifier __attribute__((vector_size(16), aligned(1)));
struct record { char fields[48]; identifier id; };
KERNEL u64 renumber_records(struct record *records, identifier next, u64 count) {
    for (u64 round = 0; round < 500; round++)
        for (u64 i = 0; i < count; i += 2, next += 1)
            records[i].id = next, records[i + 1].id = next; // BLAME
    return next[0];
}
static void case_renumber_records(int twin) {
    char *buffer = allocate_pages(1 << 16, MADV_NOHUGEPAGE);
    MEASURE(1e5, renumber_records((struct record *)(buffer + (twin ? 0 : 9)), (identifier){0}, 200));
}

// An 8-byte copy overlaps the previous copy's destination, as in an LZ77 match. The twin's source is far behind.
KERNEL u64 copy_matches(u8 *window, u64 distance, u64 length) {
    for (u64 round = 0; round < 100; round++)
        for (u64 position = 1024; position < 1024 + length; position += 8) {
            u64 word;
            memcpy(&word, window + position - distance, 8); // BLAME
            memcpy(window + position, &word, 8);
        }
    return window[1024];
}
static void case_copy_matches(int twin) {
    u8 *window = allocate_pages(1 << 16, MADV_NOHUGEPAGE);
    MEASURE(1e5, copy_matches(window, twin ? 1000 : 11, 8000));
}

// One thread reads a limit that is beside the counter that another thread writes. The twin separates them.
KERNEL u64 check_limits(const volatile u64 *limit, u64 count) {
    u64 accepted_count = 0;
    for (u64 i = 0; i < count; i++)
        accepted_count += i < *limit; // BLAME
    return accepted_count;
}
KERNEL u64 count_requests(atomic_ulong *request_count, u64 count) {
    while (count--)
        ++*request_count; // BLAME
    return 0;
}
static void *check_limits_forever(void *limit) { for (;;) check_limits(limit, 1e5); return 0; }
static void case_count_requests(int twin) {
    atomic_ulong *fields = allocate_pages(4096, MADV_NOHUGEPAGE);
    start_thread(check_limits_forever, fields + (twin ? 64 : 3));
    MEASURE(2e4, count_requests(fields, 2e4));
}

// One thread sets bits with atomic instructions. The twin uses plain ones.
KERNEL u64 mark_objects(u64 *bitmap, const u32 *objects, int is_plain, u64 count) {
    for (u64 round = 0; round < 25; round++) {
        if (is_plain)
            for (u64 i = 0; i < count; i++) bitmap[objects[i] / 64] |= 1ull << objects[i] % 64;
        else
            for (u64 i = 0; i < count; i++)
                __atomic_fetch_or(&bitmap[objects[i] / 64], 1ull << objects[i] % 64, __ATOMIC_SEQ_CST); // BLAME
    }
    return bitmap[0];
}
static void case_mark_objects(int twin) {
    u64 *bitmap = NEW(u64, 1024);
    u32 *objects = generate_integers(4000, 1 << 16);
    MEASURE(1e5, mark_objects(bitmap, objects, twin, 4000));
}

// The twin's fields are sorted by wire type.
KERNEL u64 decode_fields(const u32 *wire_types, u64 count) {
    u64 offset = 0, checksum = 0;
    for (u64 i = 0; i < count; i++) {
        switch (wire_types[i]) { // BLAME
        case 0: offset += 1; break;
        case 1: offset += 8, checksum ^= i; break;
        case 2: checksum += offset; break;
        case 3: checksum >>= 1; break;
        case 4: offset += 4, checksum -= 3; break;
        case 5: checksum |= 64; break;
        case 6: offset ^= checksum; break;
        default: __builtin_unreachable();
        }
    }
    return offset + checksum;
}
static void case_decode_fields(int twin) { u32 *types = sort_if(twin, generate_integers(8e4, 7), 8e4); MEASURE(8e4, decode_fields(types, 8e4)); }

// Arrays and objects nest 300 deep. The twin's nest 6 deep.
static const char *parse_value(const char *text);
static KERNEL const char *parse_array(const char *text) { return parse_value(text + 1) + 1; } // BLAME
static KERNEL const char *parse_object(const char *text) { return parse_value(text + 3) + 1; } // BLAME
static KERNEL const char *parse_value(const char *text) {
    return *text == '[' ? parse_array(text) : *text == '{' ? parse_object(text) : text + 1; // BLAME
}
static u64 parse_documents(const char *text) {
    for (u64 round = 0; round < 100; round++)
        for (const char *position = text; *position;) position = parse_value(position);
    return 0;
}
static char *write_nested(char *text, u64 depth) {
    if (depth == 0) return stpcpy(text, "0");
    int is_array = generate_u64() & 1;
    return stpcpy(write_nested(stpcpy(text, is_array ? "[" : "{k:"), depth - 1), is_array ? "]" : "}");
}
static void case_parse_value(int twin) {
    char *text = NEW(char, 4096), *end = text;
    for (u64 depth = twin ? 6 : 300, total = 0; total < 300; total += depth) end = write_nested(end, depth);
    MEASURE(30000, parse_documents(text));
}

// Products of small probabilities underflow. The twin's are rescaled.
KERNEL double weigh_paths(double *products, const double *path_weights, const double *emissions, u64 count) {
    for (u64 round = 0; round < 100; round++)
        for (u64 i = 0; i < count; i++)
            products[i] = path_weights[i] * emissions[i]; // BLAME
    return products[0];
}
static void case_weigh_paths(int twin) {
    double *values = generate_doubles(3200);
    for (u64 i = 0; i < 1000; i++) values[i] *= twin ? 1 : 1e-310;
    MEASURE(1e5, weigh_paths(values + 2100, values, values + 1050, 1000));
}

// A generated rule set of 8,192 straight-line rules. The twin repeats 64 of them.
#define RULE(n) score += (packet[(n) & 7] ^ ((n) + 1) * 0x9e3779b97f4a7c15) & ((n) + 7) * 0xbf58476d1ce4e5b9; KEEP(score); KEEP(packet);
#define RULES_4(n) RULE(n) RULE(n + 1) RULE(n + 2) RULE(n + 3)
#define RULES_16(n) RULES_4(n) RULES_4(n + 4) RULES_4(n + 8) RULES_4(n + 12)
#define RULES_64(n) RULES_16(n) RULES_16(n + 16) RULES_16(n + 32) RULES_16(n + 48)
#define GROUP(n) static KERNEL u64 match_group_##n(const u64 *packet) { u64 score = 0; RULES_64(0##n * 64) return score; }
#define CALL(n) + match_group_##n(packet)
#define EACH_8(apply, n) apply(n##0) apply(n##1) apply(n##2) apply(n##3) apply(n##4) apply(n##5) apply(n##6) apply(n##7)
#define EACH_32(apply, a, b, c, d) EACH_8(apply, a) EACH_8(apply, b) EACH_8(apply, c) EACH_8(apply, d)
#define EACH_GROUP(apply) EACH_32(apply, 00, 01, 02, 03) EACH_32(apply, 04, 05, 06, 07) EACH_32(apply, 10, 11, 12, 13) EACH_32(apply, 14, 15, 16, 17)
EACH_GROUP(GROUP) // BLAME
KERNEL u64 match_rules(const u64 *packet, int repeats_group) {
    u64 score = 0;
    for (u64 i = 0; i < (repeats_group ? 128 * 16 : 16); i++) score += repeats_group ? match_group_000(packet) : 0 EACH_GROUP(CALL);
    return score;
}
static void case_match_rules(int twin) { u64 *packet = NEW(u64, 8); MEASURE(8192 * 16, match_rules(packet, twin)); }

// Each 16-byte record is read with a system call. The twin reads 256 at once.
KERNEL u64 read_records(int file, u64 records_per_read, u64 count) {
    u64 buffer[512], sum = 0;
    for (u64 i = 0; i < count; i += records_per_read) {
        if (read(file, buffer, 16 * records_per_read) < 0) abort(); // BLAME
        for (u64 record = 0; record < records_per_read; record++) sum = (sum + buffer[2 * record]) % 1000003 % 65521 * 31 % 8191;
    }
    return sum;
}
static void case_read_records(int twin) { int file = open("/dev/zero", O_RDONLY); MEASURE(25600, read_records(file, twin ? 256 : 1, 25600)); }

int main(int argc, char **argv) {
    CASE(expand_code, miss);
    CASE(mix_channels, conflict);
    CASE(count_visits, tlb);
    CASE(renumber_records, split);
    CASE(copy_matches, forward);
    CASE(count_requests, false_sharing);
    CASE(mark_objects, atomic);
    CASE(decode_fields, target);
    CASE(parse_value, return);
    CASE(weigh_paths, denormal);
    CASE(match_rules, fetch);
    CASE(read_records, syscall);
    return 2;
}
