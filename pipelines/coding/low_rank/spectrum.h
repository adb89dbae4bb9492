/* What the directions of a matrix are worth: how many of them pay, and what they cost. */
#ifndef FX_PIPELINES_CODING_LOW_RANK_SPECTRUM_H
#define FX_PIPELINES_CODING_LOW_RANK_SPECTRUM_H

#include <stddef.h>

enum { FX_MOST_DIRECTIONS = 128, FX_LINE_CLASSES = 8 };

/* A matrix has two kinds of line, and a factor for each. */
enum { FX_ROWS, FX_COLUMNS, FX_SIDES };

/* Lines of about one size. Lines of zeros are in no class. An energy is a sum of squares. */
typedef struct {
    double lines, energy;
    float captured[FX_MOST_DIRECTIONS]; /* By each direction. */
} fx_line_class;

typedef struct {
    size_t rank, zero_lines[FX_SIDES];
    fx_line_class classes[FX_SIDES][FX_LINE_CLASSES];
} fx_spectrum;

/* Adds a line, given its row of the factor, and the energy of the largest line of its side. */
void fx_spectrum_add(fx_spectrum *spectrum, size_t side, const float *line, double energy,
                     double largest);

typedef struct {
    size_t rank;           /* The rest is set only if this is not 0. */
    double noise;          /* The squared error of a value of a factor. */
    double bits[FX_SIDES]; /* For each factor, with its headers. */
    double remainder;      /* The energy that is left, over what all the directions would leave. */
} fx_rank_choice;

/* The best choice within `most_bits`, if the grid leaves a squared error of `noise` in each value
 * that it codes. */
fx_rank_choice fx_choose_rank(const fx_spectrum *spectrum, double noise, double most_bits);

#endif
