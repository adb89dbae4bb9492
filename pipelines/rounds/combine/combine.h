/* The arithmetic of aggregation, on one chunk from each site. All of it is done in double. */
#ifndef FX_PIPELINES_ROUNDS_COMBINE_COMBINE_H
#define FX_PIPELINES_ROUNDS_COMBINE_COMBINE_H

#include "core/model/dtype.h"

/* A site's chunk. A complex value is given as its two parts. */
typedef struct {
    const void *values;
    fx_dtype dtype;
} fx_column;

/* Adds the column to `sums`, times `weight`. */
void fx_combine_add(double *sums, fx_column column, double weight, size_t count);

/* A power of two to multiply the weights by: it rounds nothing, and no sum can then overflow. */
double fx_combine_scale(double total_weight);
void fx_combine_divide(double *sums, double divisor, size_t count);

/* At each position, the mean of the sites' values without the `trimmed` least and greatest.
 * `rows` is working room for FX_COMBINE_ROW doubles from each site. */
enum { FX_COMBINE_ROW = 64 };
void fx_combine_middle(double *means, const fx_column *columns, size_t sites, size_t trimmed,
                       size_t count, double *rows);

#endif
