/* Takes the values of each class of lines to be Gaussian, in the factors and in what they leave.
 * The classes stand for the grid's contexts: a few large lines are no reason for a direction. */
#include "pipelines/coding/low_rank/spectrum.h"

#include <math.h>

#include "pipelines/coding/entropy.h"

/* The factors are bfloat16, so they leave at least this share of the energy. */
static const double least_share_left = 0x1p-16;
/* What a factor takes besides its values, and what each direction adds to that. */
static const double header_bits = 400, direction_bits = 12;
/* The bits by which the coder falls short of theory, for each value of a factor. */
static const double coder_loss = 0.1;

void fx_spectrum_add(fx_spectrum *spectrum, size_t side, const float *line, double energy,
                     double largest)
{
    spectrum->zero_lines[side] += energy == 0;
    if (energy == 0)
        return;
    int class = FX_MIN(ilogb(largest / energy) / 2, FX_LINE_CLASSES - 1);
    fx_line_class *c = &spectrum->classes[side][class];
    c->lines++;
    c->energy += energy;
    for (size_t i = 0; i < spectrum->rank; i++)
        c->captured[i] += line[i] * line[i];
}

/* Of a value whose variance is so many times the noise. */
static double rate_of(double ratio)
{
    return ratio > 1 ? fx_exact_log2(ratio) / 2 : 0;
}

/* Its bits, plus those that its error is worth. */
static double cost_of(double ratio)
{
    return rate_of(ratio) + fmin(ratio, 1) * M_LOG2E / 2;
}

/* What the directions so far leave of each class. */
typedef struct {
    const fx_spectrum *spectrum;
    double lines[FX_SIDES], left[FX_SIDES][FX_LINE_CLASSES];
} remainder_of;

static remainder_of whole(const fx_spectrum *spectrum)
{
    remainder_of r = {.spectrum = spectrum};
    for (size_t side = 0; side < FX_SIDES; side++) {
        for (size_t k = 0; k < FX_LINE_CLASSES; k++) {
            r.lines[side] += spectrum->classes[side][k].lines;
            r.left[side][k] = spectrum->classes[side][k].energy;
        }
    }
    return r;
}

static double variance_in(const remainder_of *r, size_t side, size_t k)
{
    return r->left[side][k] / (r->spectrum->classes[side][k].lines * r->lines[!side]);
}

static double energy_left(const remainder_of *r)
{
    double sum = 0;
    for (size_t k = 0; k < FX_LINE_CLASSES; k++)
        sum += r->left[FX_ROWS][k];
    return sum;
}

/* Takes a direction out, and returns the bits that the grid saves, by the side that saves less. */
static double take_out(remainder_of *r, size_t direction, double noise)
{
    double saved[FX_SIDES] = {0};
    for (size_t side = 0; side < FX_SIDES; side++) {
        for (size_t k = 0; k < FX_LINE_CLASSES; k++) {
            const fx_line_class *c = &r->spectrum->classes[side][k];
            if (c->lines == 0)
                continue;
            double before = cost_of(variance_in(r, side, k) / noise);
            r->left[side][k] =
                fmax(r->left[side][k] - c->captured[direction], least_share_left * c->energy);
            saved[side] +=
                c->lines * r->lines[!side] * (before - cost_of(variance_in(r, side, k) / noise));
        }
    }
    return fmin(saved[FX_ROWS], saved[FX_COLUMNS]);
}

/* An error in the factors joins the remainder, so it need be no smaller than that is. */
static double noise_for_factors(const remainder_of *r, double noise)
{
    double least = INFINITY;
    for (size_t side = 0; side < FX_SIDES; side++) {
        double sum = 0;
        for (size_t k = 0; k < FX_LINE_CLASSES; k++)
            if (r->spectrum->classes[side][k].lines > 0)
                sum += r->spectrum->classes[side][k].lines / fmax(variance_in(r, side, k), noise);
        least = fmin(least, r->lines[side] / sum);
    }
    return least;
}

static double sum_over_lines(const fx_spectrum *spectrum, size_t side, size_t direction,
                             double noise, double (*of_value)(double ratio))
{
    double sum = direction_bits;
    for (size_t k = 0; k < FX_LINE_CLASSES; k++) {
        const fx_line_class *c = &spectrum->classes[side][k];
        double ratio = c->lines > 0 ? c->captured[direction] / (c->lines * noise) : 0;
        sum += c->lines * (of_value(ratio) + coder_loss * fmin(ratio, 1));
    }
    return sum;
}

/* Saying which lines are zeros. The grid's contexts do so once for a line, unless it is short. */
static double bits_of_zeros(const remainder_of *r, size_t side, size_t rank)
{
    enum { SHORTEST_WITH_CONTEXT = 16 };
    double zeros = (double)r->spectrum->zero_lines[side], all = zeros + r->lines[side];
    double once = zeros * fx_exact_log2(all / fmax(zeros, 1)) +
                  r->lines[side] * fx_exact_log2(all / r->lines[side]);
    return rank < SHORTEST_WITH_CONTEXT ? once * (double)rank : once;
}

static fx_rank_choice best_up_to(const fx_spectrum *spectrum, size_t most, double noise)
{
    fx_rank_choice best = {0};
    remainder_of r = whole(spectrum);
    double gain = -FX_SIDES * header_bits, best_gain = 0;
    for (size_t i = 0; i < spectrum->rank; i++) {
        gain += take_out(&r, i, noise);
        double own = noise_for_factors(&r, noise);
        for (size_t side = 0; side < FX_SIDES; side++)
            gain -= sum_over_lines(spectrum, side, i, own, cost_of);
        if (gain > best_gain && i < most) {
            best_gain = gain;
            best = (fx_rank_choice){i + 1, own, {header_bits, header_bits}, energy_left(&r)};
        }
    }
    if (best.rank == 0)
        return best;
    best.remainder += (double)best.rank * (r.lines[FX_ROWS] + r.lines[FX_COLUMNS]) * best.noise;
    best.remainder /= energy_left(&r);
    for (size_t side = 0; side < FX_SIDES; side++) {
        best.bits[side] += bits_of_zeros(&r, side, best.rank);
        for (size_t i = 0; i < best.rank; i++)
            best.bits[side] += sum_over_lines(spectrum, side, i, best.noise, rate_of);
    }
    return best;
}

fx_rank_choice fx_choose_rank(const fx_spectrum *spectrum, double noise, double most_bits)
{
    fx_rank_choice choice = best_up_to(spectrum, spectrum->rank, noise);
    while (choice.bits[FX_ROWS] + choice.bits[FX_COLUMNS] > most_bits)
        choice = best_up_to(spectrum, choice.rank * 7 / 8, noise);
    return choice;
}
