// Algorithms in which the stall is only a part of the time, or competes with another stall. See case.h.
#include "case.h"

// Repeats WORK, which covers N of TOTAL elements, until it has done the work of one full pass.
#define PASSES(total, n, work) ({ double last = 0; for (u64 done = 0; done < (total); done += (n)) last = (double)(work); last; })

KERNEL u64 total(const u64 *v, u64 n) {
    u64 a = 0, b = 0;
    for (u64 i = 0; i < n; i += 2)
        a += v[i], b ^= v[i + 1]; // BLAME
    return a + b;
}
static void case_total(int twin) { u64 n = twin ? 1 << 11 : 1 << 24, *v = (u64 *)generate_doubles(n); MEASURE(1 << 24, PASSES(1 << 24, n, total(v, n))); }

KERNEL double triad(double *a, const double *b, const double *c, u64 n) {
    for (u64 i = 0; i < n; i++)
        a[i] = b[i] + 3 * c[i]; // BLAME
    return a[0];
}
static void case_triad(int twin) {
    u64 n = twin ? 1 << 10 : 1 << 23;
    double *a = generate_doubles(n), *b = generate_doubles(n), *c = generate_doubles(n);
    MEASURE(1 << 23, PASSES(1 << 23, n, triad(a, b, c, n)));
}

KERNEL u32 histogram(u32 *bins, const u32 *keys, u64 n) {
    for (u64 i = 0; i < n; i++)
        bins[keys[i]]++; // BLAME
    return bins[0];
}
static void case_histogram(int twin) { u32 *keys = generate_integers(1 << 21, twin ? 1 << 12 : 1 << 22), *bins = generate_integers(1 << 22, 2); MEASURE(1 << 21, histogram(bins, keys, 1 << 21)); }

KERNEL u64 sieve(u8 *marks, u64 n) {
    for (u64 step = 67; step < 400; step += 14)
        for (u64 i = step; i < n; i += step)
            marks[i] = 1; // BLAME
    return marks[0];
}
static void case_sieve(int twin) { u64 n = twin ? 1 << 15 : 1 << 26; u8 *marks = (u8 *)generate_doubles(n / 8); MEASURE(1 << 26, PASSES(1 << 26, n, sieve(marks, n))); }

KERNEL double naive_product(const double *a, const double *b, u64 n, u64 across, u64 down) {
    double sum = 0;
    for (u64 j = 0; j < n; j++) {
        double dot = 0;
        for (u64 k = 0; k < n; k++)
            dot += a[k] * b[j * across + k * down]; // BLAME
        sum += dot;
    }
    return sum;
}
static void case_naive_product(int twin) { double *a = generate_doubles(1024), *b = generate_doubles(1 << 20); MEASURE(1 << 20, naive_product(a, b, 1024, twin ? 1024 : 1, twin ? 1 : 1024)); }

KERNEL u64 spread(const u32 *edges, u32 *marks, u32 *queue, u32 mark) {
    u64 head = 0, tail = 1;
    marks[queue[0] = 0] = mark;
    while (head < tail) {
        const u32 *out = edges + 4 * queue[head++];
        for (int k = 0; k < 4; k++) {
            u32 to = out[k]; // BLAME
            queue[tail] = to;
            tail += marks[to] != mark; // BLAME
            marks[to] = mark;
        }
    }
    return tail;
}
static void case_spread(int twin) {
    u32 n = twin ? 1 << 11 : 1 << 21, *edges = generate_integers(4 * n, n), *marks = generate_integers(n, 1), *queue = generate_integers(n + 1, 1), mark = 0;
    MEASURE(n, spread(edges, marks, queue, ++mark));
}

struct node { struct node *child[2]; u64 key; };
KERNEL u64 tree_find(const struct node *root, u64 key, u64 n) {
    u64 depth = 0;
    while (n--) {
        key = key * 6364136223846793005 + 1;
        for (const struct node *at = root; at; depth++)
            at = at->child[key > at->key]; // BLAME
    }
    return depth;
}
static struct node *tree(u64 low, u64 span, int levels) {
    if (!levels) return 0;
    struct node *at = malloc(sizeof *at);
    return *at = (struct node){{tree(low, span / 2, levels - 1), tree(low + span / 2, span / 2, levels - 1)}, low + span / 2}, at;
}
static void case_tree_find(int twin) { int levels = twin ? 10 : 22; struct node *root = tree(0, ~0ul, levels); MEASURE(1e4 * levels, tree_find(root, generate_u64(), 1e4)); }

// The misses are rare, and most of the time is work.
KERNEL u64 seldom_far(const u64 *far, u64 mask, u64 x, u64 n) {
    while (n--) {
        u64 a = far[x * 0x9e3779b97f4a7c15 >> 30 & mask]; // BLAME
        u64 b = a, c = a, d = a, e = a;
        for (int i = 0; i < 300; i++) {
            b += i, c ^= i, d -= i, e += 5;
            KEEP(b); KEEP(c); KEEP(d); KEEP(e);
        }
        x += b + c + d + e;
    }
    return x;
}
static void case_seldom_far(int twin) { u64 n = twin ? 1 << 10 : 1 << 24, *far = (u64 *)generate_doubles(n); MEASURE(1e4, seldom_far(far, n - 1, generate_u64(), 1e4)); }

KERNEL u32 heap_replace(u32 *heap, u64 size, const u32 *keys, u64 n) {
    for (u64 k = 0; k < n; k++) {
        u64 at = 1;
        while (2 * at < size) {
            at *= 2;
            if (heap[at + 1] < heap[at]) { // BLAME
                at++;
                KEEP(at);
            }
            heap[at / 2] = heap[at];
        }
        heap[at] = heap[1] + keys[k];
    }
    return heap[1];
}
static void case_heap_replace(int twin) { u32 *heap = generate_integers(1025, 1), *keys = generate_integers(1e4, twin ? 1 : 9999); MEASURE(1e4, heap_replace(heap, 1024, keys, 1e4)); }

KERNEL u64 run_lengths(u8 *out, const u8 *in, u64 n) {
    u8 *at = out, length = 1;
    for (u64 i = 1; i < n; i++) {
        if (in[i] != in[i - 1]) { // BLAME
            *at++ = in[i - 1], *at++ = length;
            length = 0;
        }
        length++;
    }
    return at - out;
}
static void case_run_lengths(int twin) {
    u8 *in = NEW(u8, 1 << 18), *out = NEW(u8, 1 << 19);
    for (u32 i = 1; i < 1 << 18; i++) in[i] = in[i - 1] + ((twin ? i : generate_u64()) % 4 == 0);
    MEASURE(1 << 18, run_lengths(out, in, 1 << 18));
}

KERNEL u64 tokens(const u8 *text, u64 n) {
    u64 number = 0, name = 0, sum = 0;
    for (u64 i = 0; i < n; i++) {
        u8 c = text[i];
        if ((u8)(c - '0') < 10) { // BLAME
            number = number * 10 + c;
            KEEP(number);
        } else if (c >= 'a') { // BLAME
            name = name * 31 + c;
            KEEP(name);
        } else
            sum += number ^ name, number = name = 0;
    }
    return sum;
}
static void case_tokens(int twin) {
    u8 *text = NEW(u8, 1 << 18);
    for (u32 i = 0; i < 1 << 18; i++) text[i] = "12 abc4d"[(twin ? i : generate_u64()) % 8];
    MEASURE(1 << 18, tokens(text, 1 << 18));
}

KERNEL u32 edit_distance(u32 *row, const u32 *a, const u32 *b, u64 n) {
    for (u64 i = 0; i < n; i++) {
        u32 corner = row[0];
        for (u64 j = 1; j < n; j++) {
            u32 above = row[j];
            if (a[i] == b[j]) { // BLAME
                row[j] = corner;
                KEEP(corner);
            } else
                row[j] = (above < corner ? above : corner) + 1;
            corner = above;
        }
    }
    return row[n - 1];
}
static void case_edit_distance(int twin) {
    u32 *a = generate_integers(1e5, 4), *b = generate_integers(1e5, 4), *row = generate_integers(1e5, 1);
    // Within one pair of strings the rows repeat four patterns, which a predictor learns when there are many rows.
    u64 n = twin ? 1000 : 24;
    MEASURE(1e6, PASSES(1e6, n * n, edit_distance(row, a + generate_u64() % 99000, b + generate_u64() % 99000, n)));
}

// A slow chain runs in parallel with the branch, and hides a part of each mispredict.
KERNEL u64 beside_chain(const u32 *v, u64 n) {
    u64 h = 1, count = 0;
    for (u64 i = 0; i < n; i++) {
        h = (h ^ i) * 0x100000001b3;
        h = (h ^ h >> 32) * 0x100000001b3;
        if (v[i]) { // BLAME
            count += i;
            KEEP(count);
        }
    }
    return h + count;
}
static void case_beside_chain(int twin) { u32 n = 1 << 17, *v = sort_if(twin, generate_integers(n, 2), n); MEASURE(n, beside_chain(v, n)); }

// The branch waits for a division, so each mispredict is found late.
KERNEL u64 late_branch(const u32 *v, u64 n, u32 divisor) {
    u64 count = 0;
    for (u64 i = 0; i < n; i++) {
        if (v[i] / divisor > 500) { // BLAME
            count += i;
            KEEP(count);
        }
    }
    return count;
}
static void case_late_branch(int twin) { u32 n = 1 << 17, *v = sort_if(twin, generate_integers(n, 7000), n); MEASURE(n, late_branch(v, n, 7)); }

// Both variants stream 32 MiB past the branch.
KERNEL u64 big_filter(u32 *out, const u32 *v, u64 n) {
    u32 *at = out;
    for (u64 i = 0; i < n; i++) {
        if (v[i] & 1) // BLAME
            *at++ = v[i];
    }
    return at - out;
}
static void case_big_filter(int twin) {
    u32 n = 1 << 23, *v = generate_integers(n, 2), *out = generate_integers(n, 2);
    for (u32 i = 0; twin && i < n; i++) v[i] = i >> 12;
    MEASURE(n, big_filter(out, v, n));
}

KERNEL u32 same_bin(u32 *bins, const u32 *keys, u64 n) {
    for (u64 i = 0; i < n; i++)
        bins[keys[i]] = bins[keys[i]] * 7 + 1; // BLAME
    return bins[0];
}
static void case_same_bin(int twin) {
    u32 *keys = generate_indices(4096, 0), *bins = generate_integers(4096, 2);
    if (!twin) memset(keys, 0, 4 * 4096);
    MEASURE(1 << 20, PASSES(1 << 20, 4096, same_bin(bins, keys, 4096)));
}

KERNEL u32 adler(const u8 *data, u64 n, u32 carry) {
    u32 a = 1, b = 0;
    for (u64 i = 0; i < n; i++) {
        a = (a + data[i]) % 65521; // BLAME
        b = (b + a) % 65521; // BLAME
    }
    return b << 16 | a | carry;
}
KERNEL u32 adler_deferred(const u8 *data, u64 n, u32 carry) {
    u64 a = 1, b = 0;
    for (u64 i = 0; i < n; i++) a += data[i], b += a;
    return b % 65521 << 16 | a % 65521 | carry;
}
static void case_adler(int twin) { u8 *data = (u8 *)generate_doubles(1 << 15); MEASURE(1 << 18, (twin ? adler_deferred : adler)(data, 1 << 18, 0)); }

KERNEL double horner(const double *c, u64 n, double x) {
    double y = 0;
    for (u64 i = 0; i < n; i++)
        y = y * x + c[i]; // BLAME
    return y;
}
KERNEL double horner_eight(const double *c, u64 n, double x) {
    double y[8] = {0};
    for (u64 i = 0; i < n; i += 8)
#pragma GCC unroll 8
        for (int k = 0; k < 8; k++) y[k] = y[k] * x + c[i + k];
    return y[0] + y[1] + y[2] + y[3] + y[4] + y[5] + y[6] + y[7];
}
static void case_horner(int twin) { double *c = generate_doubles(4096); MEASURE(1 << 20, PASSES(1 << 20, 4096, (twin ? horner_eight : horner)(c, 4096, 0.5))); }

KERNEL u64 short_list(const u32 *next, u64 at, u64 n) {
    while (n--)
        at = next[at]; // BLAME
    return at;
}
KERNEL u64 array_walk(const u32 *next, u64 at, u64 n) {
    while (n--) at += next[n & 4095];
    return at;
}
static void case_short_list(int twin) { u32 *next = generate_indices(4096, 1); MEASURE(1e6, (twin ? array_walk : short_list)(next, 1, 1e6)); }

KERNEL u64 djb(const u8 *text, u64 n) {
    u64 h = 5381;
    for (u64 i = 0; i < n; i++)
        h = h * 33 ^ text[i]; // BLAME
    return h;
}
KERNEL u64 djb_four(const u8 *text, u64 n) {
    u64 a = 1, b = 2, c = 3, d = 4;
    for (u64 i = 0; i < n; i += 4) {
        a = a * 33 ^ text[i], b = b * 33 ^ text[i + 1], c = c * 33 ^ text[i + 2], d = d * 33 ^ text[i + 3];
        KEEP(a);
    }
    return a + b + c + d;
}
static void case_djb(int twin) { u8 *text = (u8 *)generate_doubles(1 << 15); MEASURE(1 << 18, (twin ? djb_four : djb)(text, 1 << 18)); }

KERNEL float stencil(float *out, const float *in, u64 side) {
    for (u64 i = side; i < side * (side - 1); i++)
        out[i] = (in[i - side] + in[i - 1] + in[i + 1] + in[i + side]) * 0.25f;
    return out[side];
}
static void case_stencil(int twin) { float *in = NEW(float, 1 << 15), *out = NEW(float, 1 << 15); (void)twin; MEASURE(150 * 148, stencil(out, in, 150)); }

KERNEL u64 bit_counts(const u64 *v, u64 n) {
    u64 sum = 0;
    for (u64 i = 0; i < n; i++) {
        u64 x = v[i] - (v[i] >> 1 & 0x5555555555555555);
        x = (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333);
        KEEP(x);
        sum += ((x + (x >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
    }
    return sum;
}
static void case_bit_counts(int twin) { u64 *v = (u64 *)generate_doubles(1 << 22); (void)twin; MEASURE(1 << 22, bit_counts(v, 1 << 22)); }

KERNEL double attract(const double *x, const double *y, int multiplies, u64 n) {
    double force = 0;
    for (u64 i = 1; i < n; i++) {
        double dx = x[i] - x[0], dy = y[i] - y[0], square = dx * dx + dy * dy + 1;
        force += multiplies ? dx * square * square : dx / (square * sqrt(square)); // BLAME
    }
    return force;
}
static void case_attract(int twin) { double *x = generate_doubles(1 << 14), *y = generate_doubles(1 << 14); MEASURE(1 << 14, attract(x, y, twin, 1 << 14)); }

int main(int argc, char **argv) {
    CASE(total, mem);
    CASE(triad, mem);
    CASE(histogram, mem);
    CASE(sieve, mem);
    CASE(naive_product, mem);
    CASE(spread, mem);
    CASE(tree_find, mem);
    CASE(seldom_far, mem);
    CASE(heap_replace, branch);
    CASE(run_lengths, branch);
    CASE(tokens, branch);
    CASE(edit_distance, branch);
    CASE(beside_chain, branch);
    CASE(late_branch, branch);
    CASE(big_filter, branch);
    CASE(same_bin, dep);
    CASE(adler, dep);
    CASE(horner, dep);
    CASE(short_list, dep);
    CASE(djb, dep);
    CASE(stencil, busy);
    CASE(bit_counts, busy);
    CASE(attract, dep);
    return 2;
}
