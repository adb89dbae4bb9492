/* Dense matrices: a product, a QR and a small SVD. Unlike a BLAS, these give the same bits on every
 * CPU. They run on the caller's thread, and leave the scratch's stack as they found it. */
#ifndef FX_CORE_MATRIX_MATRIX_H
#define FX_CORE_MATRIX_MATRIX_H

#include "core/base/error.h"
#include "core/base/scratch.h"

/* A view of floats or of doubles. It owns nothing. */
typedef struct {
    void *values;
    size_t width; /* Of a value, in bytes. */
    size_t rows, columns;
    size_t row_step, column_step; /* In values. */
} fx_matrix;

/* Both view whole rows, one after another. */
static inline fx_matrix fx_matrix_of_floats(const float *values, size_t rows, size_t columns)
{
    return (fx_matrix){(void *)values, sizeof *values, rows, columns, columns, 1};
}

static inline fx_matrix fx_matrix_of_doubles(const double *values, size_t rows, size_t columns)
{
    return (fx_matrix){(void *)values, sizeof *values, rows, columns, columns, 1};
}

static inline void *fx_matrix_at(fx_matrix m, size_t row, size_t column)
{
    return (char *)m.values + (row * m.row_step + column * m.column_step) * m.width;
}

static inline fx_matrix fx_matrix_transposed(fx_matrix m)
{
    return (fx_matrix){m.values, m.width, m.columns, m.rows, m.column_step, m.row_step};
}

/* Both take `count` from `first` on, or as many as are left. */
static inline fx_matrix fx_matrix_rows(fx_matrix m, size_t first, size_t count)
{
    m.values = fx_matrix_at(m, first, 0);
    m.rows = count < m.rows - first ? count : m.rows - first;
    return m;
}

static inline fx_matrix fx_matrix_columns(fx_matrix m, size_t first, size_t count)
{
    return fx_matrix_transposed(fx_matrix_rows(fx_matrix_transposed(m), first, count));
}

static inline double fx_dot(const double *x, const double *y, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += x[i] * y[i];
    return sum;
}

/* The shapes are equal. The widths and the steps need not be. */
void fx_matrix_copy(fx_matrix to, fx_matrix from);

/* c = a b, and c += a b, where c overlaps neither. The arithmetic has the width of c. Each value is
 * one chain of fused multiply-adds along a's row, so a product made in parts has the same bits.
 * For a few rows of c at a time, it is quickest if the values of a row of b lie side by side. */
fx_status fx_matrix_multiply(fx_matrix c, fx_matrix a, fx_matrix b, fx_scratch *scratch,
                             fx_error *err);
fx_status fx_matrix_multiply_add(fx_matrix c, fx_matrix a, fx_matrix b, fx_scratch *scratch,
                                 fx_error *err);

/* The rest take a matrix `a` with any number of rows and n columns, a few hundred at most. Their
 * square results are n by n, in whole rows. They work on a'a in doubles, which resolves as much as
 * floats can hold. All but the first reject values that are not finite. */

/* gram = a'a, for half the cost of the product. */
fx_status fx_matrix_gram(double *gram, fx_matrix a, fx_scratch *scratch, fx_error *err);

/* a = Q r, and Q replaces a. The first `rank` columns of Q are orthonormal, and its other columns
 * and those rows of r are zero. A column adds no rank if the others give it to within 5e-7 of its
 * length. The columns are pivoted, so r is a triangle only in some order of them. */
fx_status fx_matrix_qr(double *r, size_t *rank, fx_matrix a, fx_scratch *scratch, fx_error *err);
/* Such an r alone, from gram = a'a, so that r'r = gram. */
fx_status fx_matrix_cholesky(double *r, size_t *rank, const double *gram, size_t n,
                             fx_scratch *scratch, fx_error *err);

/* a = U S V'. Gives the n singular values, falling, each to within 1e-7 of the first, and all of V'
 * in `vectors`, a vector to a row. U S is the product a V. */
fx_status fx_matrix_svd(double *values, double *vectors, fx_matrix a, fx_scratch *scratch,
                        fx_error *err);

#endif
