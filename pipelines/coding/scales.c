/* Measures the mean magnitudes of rows and columns, and weighs their classes against their cost. */
#include "pipelines/coding/scales.h"

#include <math.h>

#include "pipelines/coding/entropy.h"

enum {
    SHORTEST_ROW = 16,      /* A class for anything shorter costs too much. */
    LONGEST_ROW = 1 << 15,  /* Beyond this a chunk has too few rows to tell of its columns. */
    STAND_IN_ROW = 256,     /* Without rows, neighbours may still share a scale. */
    WIDEST_KERNEL = 11,     /* Of a convolution. */
    MOST_OCTAVES_BELOW = 12 /* With 15 above the mean at most, this keeps to FX_SCALE_CLASSES. */
};

size_t fx_row_length(const fx_tensor *tensor)
{
    if (tensor->rank < 2 || tensor->count == 0)
        return STAND_IN_ROW;
    /* PyTorch's convolutions have their outputs first, and Keras's have them last. */
    uint64_t first = tensor->shape[0], last = tensor->shape[tensor->rank - 1];
    uint64_t length = first <= WIDEST_KERNEL && last > WIDEST_KERNEL ? last : tensor->count / first;
    if (length > LONGEST_ROW)
        return STAND_IN_ROW;
    return (SHORTEST_ROW + length - 1) / length * length;
}

bool fx_scales_init(fx_scales *scales, size_t count, size_t row_length, size_t first_column,
                    fx_scratch *scratch)
{
    size_t rows = (first_column + count + row_length - 1) / row_length, both = rows + row_length;
    float *means = fx_scratch_push(scratch, both * (sizeof *means + 1));
    if (!means)
        return false;
    uint8_t *classes = memset(means + both, 0, both);
    *scales = (fx_scales){
        .count = count,
        .first_column = first_column,
        .rows = {.length = rows, .classes = classes, .means = means},
        .columns = {.length = row_length, .classes = classes + rows, .means = means + rows},
    };
    return true;
}

double fx_sum_of_squares(const float *values, size_t count)
{
    enum { RUN = 256 };
    double squares = 0, unused[RUN] = {0};
    for (size_t i = 0; i < count; i += RUN)
        squares += fx_kernel()->add_squares(unused, values + i, FX_MIN(count - i, (size_t)RUN));
    return squares;
}

/* A column is measured against the scale of each row, up to a factor that all columns share. */
static void measure(fx_scales *s, const float *values, float centre)
{
    const fx_kernels *kernel = fx_kernel();
    memset(s->columns.means, 0, s->columns.length * sizeof(float));
    for (size_t r = 0; r < s->rows.length; r++) {
        fx_row row = fx_scales_row(s, r);
        float mean = s->rows.means[r] =
            kernel->sum_magnitudes(values + row.first, centre, row.count) / (float)row.count;
        if (mean > 0x1p-126F)
            kernel->add_magnitudes(s->columns.means + row.column, values + row.first, centre,
                                   1 / mean, row.count);
    }
}

/* The exponent of the square, which counts half octaves. */
static unsigned level_of(double scale)
{
    return (unsigned)(fx_double_bits(scale * scale) >> 52);
}

typedef struct {
    size_t length;
    double mean;
    fx_token_counts counts;
    double sums[FX_SCALE_CLASSES];
} census;

/* So far under the mean, and an octave more for each bit, values nearly all become zero. */
static const double negligible_octaves = 2;

/* Classes count up from the least. Returns false if all is zero. */
static bool classify(fx_axis *axis, double bits, census *c)
{
    double sum = 0, least = INFINITY;
    for (size_t i = 0; i < axis->length; i++) {
        sum += axis->means[i];
        least = FX_MIN(least, axis->means[i]);
    }
    if (sum == 0)
        return false;
    unsigned octaves = (unsigned)fmin(bits + negligible_octaves, MOST_OCTAVES_BELOW);
    least = fmax(least, sum / (double)axis->length / (1U << octaves));
    *c = (census){.length = axis->length};
    unsigned lowest = level_of(least);
    for (size_t i = 0; i < axis->length; i++) {
        double scale = FX_MAX(axis->means[i], least);
        unsigned class = level_of(scale) - lowest;
        axis->classes[i] = (uint8_t) class;
        c->counts.of[class]++;
        c->sums[class] += scale;
    }
    for (size_t k = 0; k < FX_SCALE_CLASSES; k++)
        c->mean += c->sums[k] / (double)axis->length;
    return true;
}

static census in_whole_octaves(census c)
{
    for (size_t odd = 1; odd < FX_SCALE_CLASSES; odd += 2) {
        c.counts.of[odd - 1] += c.counts.of[odd];
        c.sums[odd - 1] += c.sums[odd];
        c.counts.of[odd] = 0;
    }
    return c;
}

/* On a fine grid a value takes a bit for each octave of its scale. Coarse grids realise less of
 * that, by about the root of their rate, and nothing saves more than is spent. */
static const double realised_at_one_bit = 0.7;

static double saved_for_each_value(const census *c, double bits)
{
    double saved = fx_exact_log2(c->mean);
    for (size_t k = 0; k < FX_SCALE_CLASSES; k++)
        if (c->counts.of[k])
            saved -=
                c->counts.of[k] * fx_exact_log2(c->sums[k] / c->counts.of[k]) / (double)c->length;
    return fmin(saved * fmin(realised_at_one_bit * sqrt(bits), 1), bits);
}

typedef struct {
    double stored, saved;
} balance;

static balance weigh(const census *c, size_t values, double bits)
{
    fx_entropy_cost cost =
        fx_entropy_estimate(&(fx_symbols){.count = c->length, .counts = c->counts});
    double stored = cost.payload + cost.overhead;
    return (balance){stored, (double)values * saved_for_each_value(c, bits) - stored};
}

static void fit_axis(fx_scales *s, fx_axis *axis, double bits)
{
    census halves;
    if (!classify(axis, bits, &halves))
        return;
    census wholes = in_whole_octaves(halves);
    balance fine = weigh(&halves, s->count, bits), coarse = weigh(&wholes, s->count, bits);
    balance best = fine.saved > coarse.saved ? fine : coarse;
    axis->used = best.saved > 0;
    unsigned kept = !axis->used ? 0 : fine.saved > coarse.saved ? ~0U : ~1U;
    for (size_t i = 0; i < axis->length; i++)
        axis->classes[i] = (uint8_t)(axis->classes[i] & kept);
    if (axis->used) {
        s->stored_bits += best.stored;
        s->saved_bits += best.saved;
    }
}

void fx_scales_fit(fx_scales *scales, const float *values, float centre, double bits)
{
    /* With fewer, a column's mean is mostly chance. */
    enum { FEWEST_ROWS = 4 };
    measure(scales, values, centre);
    fit_axis(scales, &scales->rows, bits);
    if (scales->count >= FEWEST_ROWS * scales->columns.length)
        fit_axis(scales, &scales->columns, bits);
}
