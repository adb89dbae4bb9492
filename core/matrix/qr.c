/* QR by Cholesky's factor of a'a, which is nearly all products. Where the columns are close to
 * dependent, one pass leaves Q only roughly orthonormal, and a second pass mends that. */
#include <math.h>

#include "core/kernels/kernels.h"
#include "core/matrix/matrix.h"

/* A smaller share of a column's squared length is lost in the rounding of a'a. */
static const double least_share = 0x1p-42;
/* Up to this squared condition, the rounding of a'a does not show in a Q of floats. */
static const double mild_condition = 0x1p24;

enum { ROWS_AT_ONCE = 384 };

typedef struct {
    size_t n, rank;
    const double *gram;
    double *r;
    double *left;   /* Of each column's squared length, what the pivots so far do not explain. */
    size_t *pivots; /* The column that made each row of r. */
} factoring;

/* The column with the greatest share left, so that their scales do not matter, or n if none. */
static size_t next_pivot(const factoring *f)
{
    size_t best = f->n;
    double most = least_share;
    for (size_t i = 0; i < f->n; i++) {
        double share = f->left[i] > 0 ? f->left[i] / f->gram[i * f->n + i] : 0;
        if (share > most) {
            most = share;
            best = i;
        }
    }
    return best;
}

static void add_row(factoring *f, size_t pivot)
{
    size_t n = f->n;
    double *row = f->r + f->rank * n, length = sqrt(f->left[pivot]);
    memcpy(row, f->gram + pivot * n, n * sizeof *row);
    for (size_t i = 0; i < f->rank; i++)
        fx_kernel()->add_scaled(row, f->r + i * n, -f->r[i * n + pivot], n);
    for (size_t i = 0; i < f->rank; i++)
        row[f->pivots[i]] = 0;
    for (size_t i = 0; i < n; i++) {
        row[i] /= length;
        f->left[i] -= row[i] * row[i];
    }
    row[pivot] = length;
    f->left[pivot] = 0;
    f->pivots[f->rank++] = pivot;
}

/* Leaves its buffers on the scratch. */
static fx_status factor(factoring *f, double *r, const double *gram, size_t n, fx_scratch *scratch,
                        fx_error *err)
{
    *f = (factoring){.n = n, .gram = gram, .r = r};
    f->left = fx_scratch_push(scratch, n * sizeof *f->left);
    f->pivots = fx_scratch_push(scratch, n * sizeof *f->pivots);
    if (!f->left || !f->pivots)
        return fx_out_of_memory(err);
    if (!fx_kernel()->all_finite(f->gram, n * n))
        return fx_reject(err, "cannot factor a matrix whose values are not finite");

    for (size_t i = 0; i < n; i++)
        f->left[i] = f->gram[i * n + i];
    memset(r, 0, n * n * sizeof *r);
    for (size_t pivot; (pivot = next_pivot(f)) < n;)
        add_row(f, pivot);
    return FX_OK;
}

/* Finds x such that a x = Q. Returns the squared norm of x as it would be for columns of unit
 * length, which is their squared condition to within a factor of n. */
static double invert(double *x, const factoring *f)
{
    size_t n = f->n;
    double condition = 0;
    memset(x, 0, n * n * sizeof *x);
    for (size_t i = f->rank; i--;) {
        size_t pivot = f->pivots[i];
        double *row = x + pivot * n;
        row[i] = 1;
        for (size_t j = i + 1; j < f->rank; j++)
            fx_kernel()->add_scaled(row + j, x + f->pivots[j] * n + j, -f->r[i * n + f->pivots[j]],
                                    f->rank - j);
        for (size_t j = i; j < f->rank; j++) {
            row[j] /= f->r[i * n + pivot];
            condition += row[j] * row[j] * f->gram[pivot * n + pivot];
        }
    }
    return condition;
}

/* a = a x, in doubles. */
static fx_status multiply_in_place(fx_matrix a, const double *x, fx_scratch *scratch, fx_error *err)
{
    size_t n = a.columns;
    double *room = fx_scratch_push(scratch, ROWS_AT_ONCE * n * sizeof *room);
    if (!room)
        return fx_out_of_memory(err);
    for (size_t first = 0; first < a.rows; first += ROWS_AT_ONCE) {
        fx_matrix some = fx_matrix_rows(a, first, ROWS_AT_ONCE);
        fx_matrix result = fx_matrix_of_doubles(room, some.rows, n);
        fx_status st =
            fx_matrix_multiply(result, some, fx_matrix_of_doubles(x, n, n), scratch, err);
        if (st != FX_OK)
            return st;
        fx_matrix_copy(some, result);
    }
    return FX_OK;
}

static fx_status one_pass(double *r, size_t *rank, double *condition, fx_matrix a,
                          fx_scratch *scratch, fx_error *err)
{
    size_t n = a.columns;
    fx_scratch_level mark = fx_scratch_mark(scratch);
    factoring f;
    double *x = fx_scratch_push(scratch, n * n * sizeof *x);
    double *gram = fx_scratch_push(scratch, n * n * sizeof *gram);
    fx_status st = x && gram ? fx_matrix_gram(gram, a, scratch, err) : fx_out_of_memory(err);
    if (st == FX_OK)
        st = factor(&f, r, gram, n, scratch, err);
    if (st == FX_OK) {
        *rank = f.rank;
        *condition = invert(x, &f);
        st = multiply_in_place(a, x, scratch, err);
    }
    fx_scratch_rewind(scratch, mark);
    return st;
}

fx_status fx_matrix_qr(double *r, size_t *rank, fx_matrix a, fx_scratch *scratch, fx_error *err)
{
    size_t n = a.columns;
    double condition = 0;
    fx_status st = one_pass(r, rank, &condition, a, scratch, err);
    if (st != FX_OK || condition <= mild_condition)
        return st;

    fx_scratch_level mark = fx_scratch_mark(scratch);
    double *second = fx_scratch_push(scratch, n * n * sizeof *second);
    st = second ? one_pass(second, rank, &condition, a, scratch, err) : fx_out_of_memory(err);
    if (st == FX_OK)
        st = multiply_in_place(fx_matrix_of_doubles(second, n, n), r, scratch, err);
    if (st == FX_OK)
        memcpy(r, second, n * n * sizeof *r);
    fx_scratch_rewind(scratch, mark);
    return st;
}

fx_status fx_matrix_cholesky(double *r, size_t *rank, const double *gram, size_t n,
                             fx_scratch *scratch, fx_error *err)
{
    fx_scratch_level mark = fx_scratch_mark(scratch);
    factoring f;
    fx_status st = factor(&f, r, gram, n, scratch, err);
    *rank = f.rank;
    fx_scratch_rewind(scratch, mark);
    return st;
}
