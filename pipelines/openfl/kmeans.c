/* In one dimension the best clusters are intervals, which dynamic programming finds with no random
 * start. A small tensor is solved exactly; a large one over a fine histogram of its values. */
#include "pipelines/openfl/kmeans.h"

#include <stdlib.h>

#include "core/base/arena.h"
#include "core/base/bytes.h"

enum {
    EXACT_LIMIT = 1 << 14, /* Up to so many values, each is a bin of its own. */
    MAX_BINS = 1 << 18,
    MAX_TABLE = 1 << 22, /* Bins times clusters, which sets the time and the memory. */
};

typedef struct {
    double count, sum;
} bin;

typedef struct {
    bin *totals; /* totals[i] covers the bins before i. */
    size_t bins;
    double mean;
    double *previous, *current; /* The best gain for the first i bins, by number of clusters. */
    uint32_t *starts;           /* For each of those, where the last cluster starts. */
} problem;

static int compare_bins(const void *left, const void *right)
{
    double a = ((const bin *)left)->sum, b = ((const bin *)right)->sum;
    return (a > b) - (a < b);
}

static size_t bin_each_value(const float *values, size_t count, bin *bins)
{
    for (size_t i = 0; i < count; i++)
        bins[i] = (bin){1, values[i]};
    qsort(bins, count, sizeof *bins, compare_bins);
    return count;
}

/* An integer that sorts as the float does. Its bins are finest where floats are, near zero, and an
 * outlier cannot stretch them. */
static uint32_t rank_of(float value)
{
    uint32_t bits = fx_float_bits(value);
    return bits ^ (-(bits >> 31) | 1U << 31);
}

static size_t bin_by_rank(const float *values, size_t count, bin *bins, size_t most)
{
    uint32_t low = UINT32_MAX, high = 0;
    for (size_t i = 0; i < count; i++) {
        low = FX_MIN(low, rank_of(values[i]));
        high = FX_MAX(high, rank_of(values[i]));
    }
    unsigned shift = 0;
    while ((high - low) >> shift >= most)
        shift++;
    for (size_t i = 0; i < count; i++) {
        bin *into = &bins[(rank_of(values[i]) - low) >> shift];
        into->count++;
        into->sum += values[i];
    }
    return ((high - low) >> shift) + 1;
}

/* Drops empty bins and joins equal ones, then makes running totals of them. */
static void accumulate(problem *p, const bin *bins, size_t count)
{
    bin total = {0};
    double last_mean = 0;
    for (size_t i = 0; i < count; i++) {
        bin next = bins[i];
        if (next.count == 0)
            continue;
        p->bins += p->bins == 0 || next.sum / next.count != last_mean;
        last_mean = next.sum / next.count;
        total = (bin){total.count + next.count, total.sum + next.sum};
        p->totals[p->bins] = total;
    }
    p->mean = total.sum / total.count;
}

/* How much a cluster of bins [from, to) lowers the squared error. */
static double gain(const problem *p, size_t from, size_t to)
{
    double count = p->totals[to].count - p->totals[from].count;
    double sum = p->totals[to].sum - p->totals[from].sum - count * p->mean;
    return sum * sum / count;
}

/* The best start never moves back as the end moves on, so each half searches only its side. */
static void solve_row(const problem *p, uint32_t *starts, size_t low, size_t high,
                      size_t first_start, size_t last_start)
{
    if (low > high)
        return;
    size_t end = low + (high - low) / 2;
    p->current[end] = -1;
    starts[end] = (uint32_t)first_start;
    for (size_t start = first_start; start <= last_start && start < end; start++) {
        double total = p->previous[start] + gain(p, start, end);
        if (total > p->current[end]) {
            p->current[end] = total;
            starts[end] = (uint32_t)start;
        }
    }
    solve_row(p, starts, low, end - 1, first_start, starts[end]);
    solve_row(p, starts, end + 1, high, starts[end], last_start);
}

/* From the bins themselves: a difference of running totals has lost the small ones. */
static void find_means(const problem *p, const bin *bins, const size_t *ends, size_t clusters,
                       fx_centroids *centroids)
{
    for (size_t c = 0, taken = 0; c < clusters; c++) {
        bin cluster = {0};
        for (; (double)taken < p->totals[ends[c]].count; bins++) {
            cluster = (bin){cluster.count + bins->count, cluster.sum + bins->sum};
            taken += (size_t)bins->count;
        }
        float mean = (float)(cluster.sum / cluster.count);
        if (centroids->count == 0 || mean > centroids->values[centroids->count - 1])
            centroids->values[centroids->count++] = mean;
    }
}

static bool solve(const float *values, size_t count, size_t clusters, fx_centroids *centroids,
                  fx_arena *arena)
{
    size_t most = count <= EXACT_LIMIT ? count : FX_MIN((size_t)MAX_BINS, MAX_TABLE / clusters);
    bin *bins = FX_NEW(arena, bin, most);
    problem p = {.totals = FX_NEW(arena, bin, most + 1)};
    if (!bins || !p.totals)
        return false;
    accumulate(&p, bins,
               count <= EXACT_LIMIT ? bin_each_value(values, count, bins)
                                    : bin_by_rank(values, count, bins, most));

    size_t width = p.bins + 1, ends[FX_MAX_CLUSTERS];
    clusters = FX_MIN(clusters, p.bins);
    p.previous = FX_NEW(arena, double, width);
    p.current = FX_NEW(arena, double, width);
    p.starts = FX_NEW(arena, uint32_t, clusters * width);
    if (!p.previous || !p.current || !p.starts)
        return false;
    for (size_t c = 0; c < clusters; c++) {
        solve_row(&p, p.starts + c * width, c + 1, p.bins, c, c ? p.bins : 0);
        memcpy(p.previous, p.current, width * sizeof *p.current);
    }
    for (size_t c = clusters, end = p.bins; c--; end = p.starts[c * width + end])
        ends[c] = end;
    find_means(&p, bins, ends, clusters, centroids);
    return true;
}

fx_status fx_kmeans(const float *values, size_t count, size_t clusters, fx_centroids *centroids,
                    fx_error *err)
{
    fx_arena arena = {0};
    centroids->count = 0;
    bool solved = count == 0 || solve(values, count, clusters, centroids, &arena);
    fx_arena_release(&arena);
    return solved ? FX_OK : fx_out_of_memory(err);
}
