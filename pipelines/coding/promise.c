/* Fits a grid, measures the error of each row and column, lifts those that fall short, and fits
 * again. Most chunks need only one fit, whose step proves the promise. */
#include "pipelines/coding/promise.h"

#include <math.h>

#include "core/model/cast.h"
#include "pipelines/coding/update.h"

/* Two or three fits settle nearly every chunk. Later ones get more bits, and after the last the
 * chunk stays exact. */
enum { FITS_WITHIN_SIZE = 5, MOST_FITS = 12 };
static const double extra_bits_a_fit = 0.5;

/* A parabola stands in for exp2, which differs between machines. It is within 1%. */
static double power_of_two(double octaves)
{
    double whole = floor(octaves), part = octaves - whole;
    return ldexp(1 + part * (2 + part) / 3, (int)whole);
}

/* The least ratio of signal to error, in squares. */
static double least_ratio(double bits)
{
    return 1.01 * power_of_two(2 * (bits - fx_bits_without_promise));
}

static inline float finite_of(float value)
{
    return isfinite(value) ? value : 0;
}

/* `squares` receives the sum for each row, and then for each column if the tensor has any. */
static void measure(const fx_lifts *lines, fx_terms terms, const float *values, double *squares)
{
    double *columns = squares + lines->rows.length;
    if (terms.has_columns)
        memset(columns, 0, lines->columns.length * sizeof *columns);
    for (size_t r = 0; r < lines->rows.length; r++) {
        fx_row row = fx_scales_row(lines, r);
        squares[r] = terms.has_columns ? fx_kernel()->add_squares(columns + row.column,
                                                                  values + row.first, row.count)
                                       : fx_sum_of_squares(values + row.first, row.count);
    }
}

/* No column of the chunk has more values. */
static size_t column_height(const fx_lifts *lines)
{
    return (lines->count + lines->columns.length - 1) / lines->columns.length;
}

/* A column that is nearly constant, as some of an embedding's are, says what it has to say by its
 * deviations. Returns the share of a column's squares that counts as its signal. */
static double telling_share(const fx_lifts *lines, const float *values, size_t column)
{
    enum { SAMPLES = 16 };
    static const double least_share = 0x1p-14, steady_below = 0.125;
    size_t length = lines->columns.length, stride = lines->count / length / SAMPLES * length;
    if (stride == 0)
        return 1;
    values += column + (column < lines->first_column ? length : 0) - lines->first_column;
    uint32_t unlike = 0;
    for (size_t i = 1; i < SAMPLES; i++)
        unlike |= fx_float_bits(values[0]) ^ fx_float_bits(values[i * stride]);
    bool signs_differ = unlike >> 31;
    if (signs_differ)
        return 1;
    double sum = 0, squares = 0;
    for (size_t i = 0; i < SAMPLES; i++) {
        double value = finite_of(values[i * stride]);
        sum += value;
        squares += value * value;
    }
    double share = squares > 0 ? 1 - sum * sum / (SAMPLES * squares) : 1;
    return share < steady_below ? fmax(share, least_share) : 1;
}

static bool cast_adds_error(const fx_quantized *q, fx_terms terms)
{
    return !terms.has_residual && q->dtype != FX_F64 && (q->base || q->dtype != FX_F32);
}

/* From this root mean square, a line keeps the promise even with the worst error in each value. */
static double safe_scale(const fx_quantized *q, fx_terms terms)
{
    double allowed = 1 / sqrt(least_ratio(terms.promised_bits)), worst = q->worst_error;
    if (!cast_adds_error(q, terms))
        return worst / allowed;
    /* The cast at most doubles an error, since the value itself is of that dtype. Without a base,
     * it also adds no more than a share of the value, or half of the least float16. */
    double doubled = 2 * worst / allowed, share = 0x1p-8, least = q->dtype == FX_F16 ? 0x1p-25 : 0;
    if (q->base || allowed <= share)
        return doubled;
    return fmin(doubled, (worst * (1 + 2 * share) + least) / (allowed - share));
}

/* What a reader will have, less the base. */
static void restore_changes(const fx_quantized *q, size_t first, size_t count, float *changes)
{
    float restored[FX_BLOCK];
    fx_grid_restore(&q->grid, &q->lifts, q->levels + first, first, count, q->dtype, q->base,
                    restored);
    fx_cast(changes, FX_F32, restored, q->dtype, count);
    if (!q->base)
        return;
    fx_cast(restored, FX_F32, (const uint8_t *)q->base + first * fx_dtype_size(q->dtype), q->dtype,
            count);
    for (size_t i = 0; i < count; i++)
        changes[i] -= restored[i];
}

static void find_errors(const fx_quantized *q, fx_terms terms, float *errors)
{
    for (size_t first = 0; first < q->count; first += FX_BLOCK) {
        float changes[FX_BLOCK];
        size_t count = FX_MIN(q->count - first, (size_t)FX_BLOCK);
        if (cast_adds_error(q, terms))
            restore_changes(q, first, count, changes);
        else
            fx_grid_restore(&q->grid, &q->lifts, q->levels + first, first, count, FX_F32, NULL,
                            changes);
        fx_kernel()->subtract(errors + first, q->values + first, changes, count);
    }
    for (size_t i = 0; q->symbols.counts.of[FX_TOKEN_ESCAPE] && i < q->count; i++)
        if (q->tokens[i] == FX_TOKEN_ESCAPE)
            errors[i] = 0;
}

/* Sums of squares for the `count` lines that the promise covers: rows, and then columns. */
typedef struct {
    double *signals, *errors;
    size_t count;
    double least_ratio;
} audit;

/* The parts of a column may divide its signal as they like, and with it the error that it allows.
 * Most goes evenly. The rest stays where it is, for a row that is far larger than the others. */
static void share_column_signals(const fx_lifts *lines, fx_terms terms, double *columns)
{
    static const double kept = 0.125;
    for (size_t c = 0; c < lines->columns.length; c++)
        columns[c] *= kept;
    for (size_t r = 0; r < lines->rows.length; r++) {
        fx_row row = fx_scales_row(lines, r);
        for (size_t i = 0; i < row.count; i++)
            columns[row.column + i] +=
                (1 - kept) * fx_column_mean_square(terms.column_sums, terms.first + row.first + i);
    }
}

/* Whether every line keeps the promise even with the worst error in each of its values. */
static bool step_is_proof(const fx_quantized *q, fx_terms terms, const audit *a)
{
    const fx_lifts *lifts = &q->lifts;
    if (q->worst_error == 0 || fx_lifts_any(lifts))
        return false;
    double scale = safe_scale(q, terms), least = scale * scale;
    for (size_t line = 0; line < a->count; line++) {
        bool is_row = line < lifts->rows.length;
        size_t length = is_row ? fx_scales_row(lifts, line).count : column_height(lifts);
        if (a->signals[line] < least * (double)length)
            return false;
    }
    return true;
}

static bool falls_short(const audit *a, size_t line)
{
    return a->signals[line] < a->least_ratio * a->errors[line];
}

static bool passes(const audit *a)
{
    for (size_t line = 0; line < a->count; line++)
        if (falls_short(a, line))
            return false;
    return true;
}

/* The lift with which a line of `length` values will very likely pass, if each has a squared error
 * of `noise` on average. By chance a short line may have four times that. */
static int lift_for(const audit *a, size_t line, size_t length, double noise)
{
    double chance = 1.1 + 3 / sqrt((double)length);
    double wanting = a->least_ratio * chance * noise * (double)length / a->signals[line];
    return wanting > 1 ? ilogb(wanting) / 2 + 1 : 0;
}

/* Lines that only just passed are lifted too, or the next fit would catch others of them. */
static void raise_lifts(fx_lifts *lifts, const audit *a, double noise)
{
    for (size_t line = 0; line < a->count; line++) {
        if (a->errors[line] == 0)
            continue;
        bool is_row = line < lifts->rows.length;
        fx_axis *axis = is_row ? &lifts->rows : &lifts->columns;
        uint8_t *lift = &axis->classes[is_row ? line : line - lifts->rows.length];
        size_t length = is_row ? fx_scales_row(lifts, line).count : column_height(lifts);
        if (a->signals[line] == 0) {
            *lift = FX_LIFT_OF_ZEROS;
        } else {
            int wanted = FX_MAX(lift_for(a, line, length, noise), *lift + falls_short(a, line));
            *lift = (uint8_t)FX_MIN(wanted, FX_LIFT_OF_ZEROS - 1);
        }
        axis->used |= *lift > 0;
    }
}

/* The mean squared error of a value that is not lifted. A trellis has about half the step. */
static double noise_of(const fx_quantized *q)
{
    double step = (double)q->grid.step * (q->trellis ? 2 : 1);
    return step * step / 12;
}

/* Lifts cost bits, so the next grid will be coarser: take it to be by as much as this one was.
 * Each fit that has failed adds to the margin. */
static double next_noise(double noise, double earlier, int fits)
{
    enum { MOST_GROWTH = 16 };
    return noise * fmin(fmax(noise / earlier, 1), MOST_GROWTH) * (3 + fits) / 4;
}

static double bits_for_grid(const fx_lifts *lifts, double bits, int fits)
{
    double stored = fx_lifts_any(lifts) ? fx_lifts_bits(lifts) : 0;
    double left = fmax(bits - stored / (double)lifts->count, bits / 2);
    return left + extra_bits_a_fit * FX_MAX(fits - FITS_WITHIN_SIZE, 0);
}

/* Of the mean squares of `count` lines of `length` values, as a logarithm. Zeros are left out. */
static double typical_octave(const double *signals, size_t count, size_t length)
{
    double sum = 0, counted = 0;
    for (size_t i = 0; i < count; i++) {
        sum += (double)fx_double_bits(signals[i]);
        counted += signals[i] > 0;
    }
    return sum / fmax(counted, 1) / 0x1p52 - 1023 - fx_exact_log2((double)length);
}

/* A few lines that would fall short among normal values are lifted before the first fit, which
 * saves the second. Where many would, the values are too far from normal to go by that. */
static void foresee_lifts(fx_lifts *lifts, const audit *a, double bits)
{
    enum { FEW_IN = 16 };
    size_t rows = lifts->rows.length, length = lifts->columns.length, height = column_height(lifts);
    double octave = fmin(typical_octave(a->signals, rows, length),
                         typical_octave(a->signals + rows, length, height));
    double noise = M_PI * M_E / 6 * power_of_two(octave - 2 * bits);
    size_t short_lines = 0;
    for (size_t line = 0; line < a->count; line++) {
        a->errors[line] = fmin(a->signals[line], noise * (double)(line < rows ? length : height));
        short_lines += falls_short(a, line);
    }
    if (short_lines > 0 && short_lines <= a->count / FEW_IN)
        raise_lifts(lifts, a, noise);
}

static void measure_signals(const audit *a, const fx_quantized *q, fx_terms terms)
{
    double *columns = a->signals + q->lifts.rows.length;
    const float *signal = terms.signal ? terms.signal : q->values;
    measure(&q->lifts, terms, signal, a->signals);
    for (size_t c = 0; terms.has_columns && c < q->lifts.columns.length; c++)
        columns[c] *= telling_share(&q->lifts, signal, c);
    if (terms.column_sums)
        share_column_signals(&q->lifts, terms, columns);
}

bool fx_fit_promise(fx_quantized *q, fx_terms terms, fx_fit *fit, fx_scratch *scratch)
{
    if (terms.promised_bits <= fx_bits_without_promise) {
        *fit = fx_fit_size(q, terms.bits, terms.overhead);
        return true;
    }
    fx_quantized unfitted = *q;
    fx_lifts *lifts = &unfitted.lifts;
    size_t lines = lifts->rows.length + (terms.has_columns ? lifts->columns.length : 0);
    double *sums = fx_scratch_push(scratch, 2 * lines * sizeof *sums);
    float *room = fx_scratch_push(scratch, q->count * sizeof *room);
    if (!sums || !room)
        return false;
    audit a = {sums, sums + lines, lines, least_ratio(terms.promised_bits)};
    measure_signals(&a, q, terms);
    if (q->excerpt.count && terms.has_columns && !terms.column_sums && !terms.signal)
        foresee_lifts(lifts, &a, terms.bits);

    double earlier_noise = INFINITY;
    for (int fits = 1;; fits++) {
        *q = unfitted;
        if (fx_lifts_any(lifts)) {
            q->values = memcpy(room, unfitted.values, q->count * sizeof *room);
            fx_lift(lifts, 0, q->count, room);
        }
        *fit = fx_fit_size(q, bits_for_grid(lifts, terms.bits, fits), terms.overhead);
        fit->needs_exact |= fits > MOST_FITS;
        q->values = unfitted.values;
        if (fit->needs_exact || step_is_proof(q, terms, &a))
            return true;
        find_errors(q, terms, room);
        measure(lifts, terms, room, a.errors);
        if (passes(&a))
            return true;
        raise_lifts(lifts, &a, next_noise(noise_of(q), earlier_noise, fits));
        earlier_noise = noise_of(q);
    }
}
