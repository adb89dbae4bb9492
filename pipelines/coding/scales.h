/* Trained tensors, and their updates more so, vary in scale by row and by column. This sorts a
 * chunk's rows and columns into classes of half an octave, where that saves more than it costs. */
#ifndef FX_PIPELINES_CODING_SCALES_H
#define FX_PIPELINES_CODING_SCALES_H

#include "pipelines/stage.h"

/* Every class that fx_scales_fit gives is under this. */
enum { FX_SCALE_CLASSES = 64 };

typedef struct {
    size_t length;
    bool used; /* If not, every class is 0. */
    uint8_t *classes;
    float *means; /* Room for fx_scales_fit. */
} fx_axis;

/* A chunk as rows. The first and the last may be partial. */
typedef struct {
    size_t count, first_column;
    fx_axis rows, columns;
    double stored_bits, saved_bits; /* Estimates. What is saved is net of what is stored. */
} fx_scales;

/* The length of row to use for a tensor: from 1 to UINT16_MAX. */
size_t fx_row_length(const fx_tensor *tensor);

/* Starts with neither axis used. Returns false if memory ran out. */
bool fx_scales_init(fx_scales *scales, size_t count, size_t row_length, size_t first_column,
                    fx_scratch *scratch);
/* The values will take about `bits` each, and are coded by their distance from `centre`. */
void fx_scales_fit(fx_scales *scales, const float *values, float centre, double bits);

/* The part of a row that lies in the chunk. */
typedef struct {
    size_t first, column, count;
} fx_row;

static inline fx_row fx_scales_row(const fx_scales *scales, size_t row)
{
    size_t length = scales->columns.length, column = row ? 0 : scales->first_column;
    size_t first = row * length + column - scales->first_column;
    return (fx_row){first, column, FX_MIN(length - column, scales->count - first)};
}

/* Of the values that are finite. */
double fx_sum_of_squares(const float *values, size_t count);

#endif
