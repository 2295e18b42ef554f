// Common algorithms, each with one stall that its twin removes. See case.h.
#include "case.h"

// mem

struct link { struct link *next; u64 value, rest[6]; };
KERNEL u64 list_sum(struct link **cursor, u64 n) {
    u64 sum = 0;
    struct link *at = *cursor;
    while (n--) {
        sum += at->value; // BLAME
        at = at->next; // BLAME
    }
    return *cursor = at, sum;
}
static void case_list_sum(int twin) {
    u32 n = twin ? 256 : 1 << 21, *o = generate_indices(n, 1);
    struct link *all = NEW(struct link, n), *at = all;
    for (u32 i = 0; i < n; i++) all[o[i]].next = &all[o[(i + 1) % n]];
    MEASURE(1e5, list_sum(&at, 1e5));
}

KERNEL u64 hash_find(const u64 *table, u64 mask, u64 key, u64 n) {
    u64 found = 0;
    for (; n--; key++) {
        u64 slot = key * 0xff51afd7ed558ccd >> 30 & mask;
        while (table[slot] == 1) // BLAME
            slot = (slot + 1) & mask;
        found += slot;
    }
    return found;
}
static void case_hash_find(int twin) {
    u64 n = twin ? 1 << 11 : 1 << 24, *table = NEW(u64, n);
    for (u64 i = 0; i < n; i++) table[i] = i + 2;
    MEASURE(1e5, hash_find(table, n - 1, generate_u64(), 1e5));
}

KERNEL double columns(const double *m, u64 n, u64 across, u64 down) {
    double most = 0;
    for (u64 j = 0; j < n; j++) {
        u64 bits = 0;
        for (u64 i = 0; i < n; i++)
            bits |= ((const u64 *)m)[j * across + i * down]; // BLAME
        most += bits;
    }
    return most;
}
static void case_columns(int twin) { double *m = generate_doubles(2048 * 2048); MEASURE(2048 * 2048, columns(m, 2048, twin ? 0 : 1, twin ? 1 : 2048)); }

KERNEL u32 transpose(u32 *to, const u32 *from, u64 n) {
    for (u64 i = 0; i < n; i++)
        for (u64 j = 0; j < n; j++)
            to[j * n + i] = from[i * n + j]; // BLAME
    return to[1];
}
static u32 transposes(u32 *to, const u32 *from, u64 n) {
    for (u64 done = 0; done < 3000 * 3000; done += n * n) transpose(to, from, n);
    return to[2];
}
static void case_transpose(int twin) { u32 *a = generate_integers(9e6, 99), *b = generate_integers(9e6, 99); MEASURE(9e6, transposes(a, b, twin ? 60 : 3000)); }

KERNEL double sparse_rows(double *y, const double *x, const double *weight, const u32 *column, u64 rows) {
    for (u64 row = 0; row < rows; row++) {
        double sum = 0;
        for (u64 k = row * 6; k < row * 6 + 6; k++)
            sum += weight[k & 1023] * x[column[k]]; // BLAME
        y[row & 1023] = sum;
    }
    return y[0];
}
static void case_sparse_rows(int twin) {
    u32 *column = generate_integers(6 << 19, twin ? 1 << 10 : 1 << 24);
    double *x = generate_doubles(1 << 24), *y = generate_doubles(1024), *weight = generate_doubles(1024);
    MEASURE(1 << 19, sparse_rows(y, x, weight, column, 1 << 19));
}

KERNEL u64 bloom_add(u8 *bits, u64 mask, u64 key, u64 n) {
    for (; n--; key++) {
        u64 h = key * 0xc4ceb9fe1a85ec53;
        h ^= h >> 29;
        bits[h >> 3 & mask] |= 1 << (h & 7); // BLAME
    }
    return bits[0];
}
static void case_bloom_add(int twin) { u64 n = twin ? 1 << 14 : 1 << 27; u8 *b = memset(NEW(u8, n), 1, n); MEASURE(1e5, bloom_add(b, n - 1, generate_u64(), 1e5)); }

struct particle { u64 hits, rest[15]; };
KERNEL u64 one_field(const struct particle *all, u64 n) {
    u64 sum = 0;
    for (u64 i = 0; i < n; i++)
        sum += all[i].hits; // BLAME
    return sum;
}
static u64 field_passes(const struct particle *all, u64 n) { u64 sum = 0; for (u64 done = 0; done < 1 << 20; done += n) sum += one_field(all, n); return sum; }
static void case_one_field(int twin) { struct particle *all = (void *)generate_doubles(16 << 20); MEASURE(1 << 20, field_passes(all, twin ? 128 : 1 << 20)); }

KERNEL u64 lower_bound(const u32 *v, u64 n, u64 key, u64 searches) {
    u64 sum = 0;
    while (searches--) {
        key = key * 6364136223846793005 + 1;
        const u32 *base = v;
        for (u64 half = n / 2; half; half /= 2)
            base += half * (base[half] < (key >> 32 & (n - 1))); // BLAME
        sum += *base;
    }
    return sum;
}
static void case_lower_bound(int twin) { u32 n = twin ? 1 << 12 : 1 << 25, *v = generate_indices(n, 0); MEASURE(1e4 * (twin ? 12 : 25), lower_bound(v, n, generate_u64(), 1e4)); }

KERNEL u64 mid_table(const u32 *table, u32 mask, u32 at, u64 n) {
    while (n--)
        at = (table[at] + n) & mask; // BLAME
    return at;
}
static void case_mid_table(int twin) { u32 n = twin ? 1 << 12 : 1 << 21, *t = generate_integers(n, n); MEASURE(1e5, mid_table(t, n - 1, generate_u64() % n, 1e5)); }

KERNEL u64 scatter_copy(u64 *to, u64 mask, u64 n, u64 seed) {
    for (u64 i = 0; i < n; i++)
        to[(seed + i) * 0x9e3779b97f4a7c15 >> 28 & mask] = i; // BLAME
    return to[0];
}
static void case_scatter_copy(int twin) { u64 n = twin ? 1 << 11 : 1 << 24, *to = (u64 *)generate_doubles(n); MEASURE(1e5, scatter_copy(to, n - 1, 1e5, generate_u64())); }

// branch

KERNEL u64 merge(u32 *out, const u32 *a, const u32 *b, u64 n) {
    const u32 *a_end = a + n, *b_end = b + n;
    while (a < a_end && b < b_end) {
        if (*a <= *b) { // BLAME
            *out++ = *a++;
            KEEP(a);
        } else
            *out++ = *b++;
    }
    return out[-1];
}
static void case_merge(int twin) {
    u32 n = 1 << 17, *a = sort_if(1, generate_integers(n, 1 << 30), n), *b = sort_if(1, generate_integers(n, 1 << 30), n), *out = generate_integers(2 * n, 2);
    for (u32 i = 0; twin && i < n; i++) a[i] = 2 * i, b[i] = 2 * i + 1;
    MEASURE(2 * n, merge(out, a, b, n));
}

KERNEL u64 partition(u32 *v, u64 n, u32 pivot) {
    u64 low = 0;
    for (u64 i = 0; i < n; i++) {
        u32 x = v[i];
        if (x < pivot) { // BLAME
            v[i] = v[low];
            v[low++] = x;
        }
    }
    return low;
}
static void case_partition(int twin) {
    u32 n = 1 << 17, *from = sort_if(twin, generate_integers(n, 1000), n), *v = generate_integers(n, 2);
    MEASURE(n, partition(memcpy(v, from, 4 * n), n, 500));
}

KERNEL u64 search(const u32 *v, u64 n, const u32 *keys, u64 count) {
    u64 sum = 0;
    for (u64 k = 0; k < count; k++) {
        u64 low = 0, high = n;
        while (low < high) { // BLAME
            u64 middle = (low + high) / 2;
            if (v[middle] < keys[k]) { // BLAME
                low = middle + 1;
                KEEP(low);
            } else
                high = middle;
        }
        sum += low;
    }
    return sum;
}
static void case_search(int twin) { u32 *v = generate_indices(1023, 0), *keys = sort_if(twin, generate_integers(1e5, 1023), 1e5); MEASURE(1e5, search(v, 1023, keys, 1e5)); }

KERNEL u64 count_words(const u8 *text, u64 n) {
    u64 words = 0, letters = 0;
    for (u64 i = 0; i < n; i++) {
        if (text[i] == ' ') { // BLAME
            words += letters > 0;
            letters = 0;
            KEEP(words);
        } else
            letters++;
    }
    return words;
}
static void case_count_words(int twin) {
    u8 *text = NEW(u8, 1 << 19);
    for (u32 i = 0; i < 1 << 19; i++) text[i] = (twin ? i : generate_u64()) % 6 ? 'a' + generate_u64() % 26 : ' ';
    MEASURE(1 << 19, count_words(text, 1 << 19));
}

KERNEL u64 interpret(const u32 *code, u64 n) {
    u64 a = 1, b = 2;
    for (u64 pc = 0; pc < n; pc++) {
        switch (code[pc]) { // BLAME
        case 0: a += b; break;
        case 1: b ^= a; break;
        case 2: a -= 7; break;
        case 3: b += pc; break;
        case 4: a <<= 1; break;
        case 5: b >>= 1; break;
        case 6: a ^= pc; break;
        case 7: b -= a; break;
        }
    }
    return a + b;
}
static void case_interpret(int twin) {
    u32 *code = generate_integers(1 << 17, 8);
    for (u32 i = 12; twin && i < 1 << 17; i++) code[i] = code[i - 12];
    MEASURE(1 << 17, interpret(code, 1 << 17));
}

KERNEL u64 varints(const u8 *bytes, u64 n) {
    u64 sum = 0;
    while (n--) {
        u64 value = 0, shift = 0, byte;
        do {
            byte = *bytes++;
            value |= (byte & 127) << shift;
            shift += 7;
        } while (byte & 128); // BLAME
        sum += value;
    }
    return sum;
}
static void case_varints(int twin) {
    u8 *bytes = NEW(u8, 1 << 20), *at = bytes;
    for (u32 i = 0; i < 1 << 17; i++, *at++ = 5)
        for (u32 more = twin ? 2 : generate_u64() % 5; more--;) *at++ = 200;
    MEASURE(1 << 17, varints(bytes, 1 << 17));
}

KERNEL u64 inside(const double *x, const double *y, u64 n) {
    u64 count = 0;
    for (u64 i = 0; i < n; i++) {
        if (x[i] * x[i] + y[i] * y[i] < 0.64) { // BLAME
            count += i;
            KEEP(count);
        }
    }
    return count;
}
static void case_inside(int twin) {
    double *x = generate_doubles(1 << 16), *y = generate_doubles(1 << 16);
    for (u32 i = 0; twin && i < 1 << 16; i++) x[i] = y[i] = i * 0x1p-16;
    MEASURE(1 << 16, inside(x, y, 1 << 16));
}

KERNEL u64 insertion(u32 *v, u64 n) {
    for (u64 i = 1; i < n; i++) {
        u32 x = v[i];
        u64 j = i;
        for (; j > 0 && v[j - 1] > x; j--) // BLAME
            v[j] = v[j - 1];
        v[j] = x;
    }
    return v[0];
}
static u64 small_sorts(const u32 *from, u64 mask) {
    u32 v[16], sum = 0;
    for (u64 i = 0; i < 1 << 17; i += 16) sum += insertion(memcpy(v, from + (i & mask), sizeof v), 16);
    return sum;
}
static void case_insertion(int twin) { u32 *from = generate_integers(1 << 17, 1000); MEASURE(1 << 17, small_sorts(from, twin ? 15 : ~0)); }

KERNEL u64 rare(const u32 *v, u64 n) {
    u64 sum = 0, outliers = 0;
    for (u64 i = 0; i < n; i++) {
        if (v[i] < 6) { // BLAME
            outliers += i;
            KEEP(outliers);
        }
        sum += v[i];
    }
    return sum + outliers;
}
static void case_rare(int twin) { u32 n = 3 << 16, *v = sort_if(twin, generate_integers(n, 100), n); MEASURE(n, rare(v, n)); }

KERNEL u64 collatz(const u32 *starts, u64 n, u64 *steps) {
    u64 count = 0;
    for (u64 i = 0; i < n; i++) {
        for (u64 x = starts[i] | 1 << 20; x > 1; count++) {
            if (x & 1) { // BLAME
                x += x / 2 + 1;
                KEEP(x);
            } else
                x /= 2;
        }
    }
    return *steps = count;
}
static void case_collatz(int twin) {
    u32 *starts = generate_integers(1 << 13, 1 << 20);
    for (u32 i = 0; twin && i < 1 << 13; i++) starts[i] = starts[i % 3];
    u64 steps = 0;
    MEASURE(steps, collatz(starts, 1 << 13, &steps));
}

// The twin's 3,000 outcomes are random too, but repeat, and a predictor learns them.
KERNEL u64 long_pattern(const u32 *v, u64 n) {
    u64 sum = 0;
    for (u64 i = 0; i < n; i++) {
        if (v[i]) { // BLAME
            sum += i;
            KEEP(sum);
        }
    }
    return sum;
}
static void case_long_pattern(int twin) {
    u32 n = 180000, *v = generate_integers(n, 2);
    for (u32 i = 3000; twin && i < n; i++) v[i] = v[i - 3000];
    MEASURE(n, long_pattern(v, n));
}

// dep

static u32 crc_table[256];
KERNEL u32 crc(const u8 *data, u64 n) {
    u32 c = ~0u;
    for (u64 i = 0; i < n; i++)
        c = crc_table[(c ^ data[i]) & 255] ^ c >> 8; // BLAME
    return c;
}
KERNEL u32 crc_lanes(const u8 *data, u64 n) {
    u32 c[6] = {1, 2, 3, 4, 5, 6};
    for (u64 i = 0; i + 6 <= n; i += 6)
#pragma GCC unroll 6
        for (int k = 0; k < 6; k++) {
            c[k] = crc_table[(c[k] ^ data[i + k]) & 255] ^ c[k] >> 8;
            KEEP(c[k]);
        }
    return c[0] ^ c[1] ^ c[2] ^ c[3] ^ c[4] ^ c[5];
}
static void case_crc(int twin) {
    u8 *data = (u8 *)generate_doubles(1 << 15);
    for (int i = 0; i < 256; i++) crc_table[i] = generate_u64();
    MEASURE(1 << 18, (twin ? crc_lanes : crc)(data, 1 << 18));
}

KERNEL double smooth(double *out, const double *in, u64 n) {
    double level = 0;
    for (u64 i = 0; i < n; i++) {
        level = level * 0.9 + in[i & 1023]; // BLAME
        out[i & 1023] = level;
    }
    return level;
}
KERNEL double blend(double *out, const double *in, u64 n) {
    for (u64 i = 0; i < n; i++)
        out[i & 1023] = in[(i + 1) & 1023] * 0.9 + in[i & 1023];
    return out[0];
}
static void case_smooth(int twin) { double *in = generate_doubles(1024), *out = generate_doubles(1100); MEASURE(1e6, (twin ? blend : smooth)(out + 40, in, 1e6)); }

KERNEL u64 xorshift(u64 x, u64 n) {
    u64 sum = 0;
    while (n--) {
        x ^= x << 13, x ^= x >> 7, x ^= x << 17; // BLAME
        sum += x;
    }
    return sum;
}
KERNEL u64 counter_mode(u64 seed, u64 n) {
    u64 sum = 0;
    while (n--) {
        u64 x = seed + n;
        x ^= x << 13, x ^= x >> 7, x ^= x << 17;
        sum += x;
    }
    return sum;
}
static void case_xorshift(int twin) { MEASURE(1e6, (twin ? counter_mode : xorshift)(generate_u64(), 1e6)); }

KERNEL u64 power(u64 base, u64 modulus, u64 n) {
    u64 x = 1;
    while (n--)
        x = x * base % modulus; // BLAME
    return x;
}
KERNEL u64 products(u64 base, u64 modulus, u64 n) {
    u64 x = 0;
    while (n--)
        x += n * base & modulus;
    return x;
}
static void case_power(int twin) { MEASURE(1e5, (twin ? products : power)(48271, 2147483647, 1e5)); }

KERNEL u64 automaton(const u8 *next, const u8 *text, u64 n, u64 carry) {
    u64 state = 0, sum = 0;
    for (u64 i = 0; i < n; i++) {
        state = next[state * 64 + (text[i] & 63)]; // BLAME
        sum += state;
    }
    return sum + carry;
}
KERNEL u64 classify(const u8 *next, const u8 *text, u64 n, u64 carry) {
    u64 sum = 0;
    for (u64 i = 0; i < n; i++)
        sum += next[carry * 64 + (text[i] & 63)];
    return sum;
}
static void case_automaton(int twin) {
    u8 *next = NEW(u8, 4096), *text = (u8 *)generate_doubles(1 << 21);
    for (int i = 0; i < 4096; i++) next[i] = generate_u64() % 64;
    MEASURE(1 << 24, (twin ? classify : automaton)(next, text, 1 << 24, 3));
}

KERNEL double dot(const double *a, const double *b, u64 n) {
    double sum = 0;
    for (u64 i = 0; i < n; i++)
        sum += a[i] * b[i]; // BLAME
    return sum;
}
KERNEL double dot_lanes(const double *a, const double *b, u64 n) {
    double s[8] = {0};
    for (u64 i = 0; i < n; i += 8)
#pragma GCC unroll 8
        for (int k = 0; k < 8; k++) s[k] += a[i + k] * b[i + k];
    return s[0] + s[1] + s[2] + s[3] + s[4] + s[5] + s[6] + s[7];
}
static void case_dot(int twin) { double *a = generate_doubles(1 << 15), *b = generate_doubles(1 << 15); MEASURE(1 << 15, (twin ? dot_lanes : dot)(a, b, 1 << 15)); }

KERNEL double newton(double x, u64 n) {
    while (n--)
        x = sqrt(x + 2.5); // BLAME
    return x;
}
KERNEL double scaled_counts(double x, u64 n) {
    volatile double product = 0;
    while (n--)
        product = x * (int)n + 2.5;
    return product;
}
static void case_newton(int twin) { MEASURE(1e5, (twin ? scaled_counts : newton)(1, 1e5)); }

// busy

KERNEL u32 brighten(u8 *out, const u8 *in, u64 n) {
    for (u64 i = 0; i < n; i++)
        out[i] = (in[3 * i] * 77 + in[3 * i + 1] * 150 + in[3 * i + 2] * 29) >> 8;
    return out[0];
}
static void case_brighten(int twin) { u8 *in = (u8 *)generate_doubles(3 << 13), *out = NEW(u8, 1 << 16); (void)twin; MEASURE(1 << 16, brighten(out, in, 1 << 16)); }

KERNEL double multiply(double *restrict c, const double *restrict a, const double *restrict b, u64 n) {
    for (u64 i = 0; i < n; i++)
        for (u64 k = 0; k < n; k++)
            for (u64 j = 0; j < n; j++) c[i * n + j] += a[i * n + k] * b[k * n + j];
    return c[0];
}
static void case_multiply(int twin) { double *a = generate_doubles(9216), *b = generate_doubles(9216), *c = generate_doubles(9216); (void)twin; MEASURE(96 * 96 * 96, multiply(c, a, b, 96)); }

KERNEL u64 fibonacci(u64 n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
static void case_fibonacci(int twin) { (void)twin; MEASURE(1e6, fibonacci(28)); }

int main(int argc, char **argv) {
    CASE(list_sum, mem);
    CASE(hash_find, mem);
    CASE(columns, mem);
    CASE(transpose, mem);
    CASE(sparse_rows, mem);
    CASE(bloom_add, mem);
    CASE(one_field, mem);
    CASE(lower_bound, mem);
    CASE(mid_table, mem);
    CASE(scatter_copy, mem);
    CASE(merge, branch);
    CASE(partition, branch);
    CASE(search, branch);
    CASE(count_words, branch);
    CASE(interpret, branch);
    CASE(varints, branch);
    CASE(inside, branch);
    CASE(insertion, branch);
    CASE(rare, branch);
    CASE(collatz, branch);
    CASE(long_pattern, branch);
    CASE(crc, dep);
    CASE(smooth, dep);
    CASE(xorshift, dep);
    CASE(power, dep);
    CASE(automaton, dep);
    CASE(dot, dep);
    CASE(newton, dep);
    CASE(brighten, busy);
    CASE(multiply, busy);
    CASE(fibonacci, busy);
    return 2;
}
