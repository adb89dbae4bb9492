/* The SVD from the eigenvectors of a'a. Reflections make that tridiagonal, and shifted QR steps
 * make it diagonal (Golub and Van Loan, section 8.3). Of libm it takes only what is exactly
 * rounded. */
#include <float.h>
#include <math.h>

#include "core/kernels/kernels.h"
#include "core/matrix/matrix.h"

/* Beside a matrix whose trace is about 1. */
static const double negligible = DBL_EPSILON / 16;

/* Wilkinson's shift always converges, and takes two or three steps for a value. */
enum { MOST_STEPS = 64 };

typedef struct {
    size_t n;
    double *gram, *vectors;
    double *diagonal, *beside; /* beside[i] joins diagonal[i] to the next. */
    double *sum;               /* Room for a row. */
} problem;

/* Finds the v for which I - v v' takes x to a multiple of the first axis. v replaces x, and the
 * multiple is returned. */
static double make_reflection(double *x, size_t count)
{
    double length = sqrt(fx_dot(x, x, count));
    double image = -copysign(length, x[0]);
    x[0] -= image;
    double scale = length > negligible ? 1 / sqrt(-image * x[0]) : 0;
    for (size_t i = 0; i < count; i++)
        x[i] *= scale;
    return image;
}

/* p->sum = v' m, where m has `count` rows, n apart. */
static void sum_rows(const problem *p, const double *v, const double *m, size_t count, size_t width)
{
    memset(p->sum, 0, width * sizeof *p->sum);
    for (size_t i = 0; i < count; i++)
        fx_kernel()->add_scaled(p->sum, m + i * p->n, v[i], width);
}

static void make_tridiagonal(const problem *p)
{
    const fx_kernels *kernel = fx_kernel();
    size_t n = p->n;
    for (size_t k = 0; k + 1 < n; k++) {
        size_t count = n - k - 1;
        double *v = p->gram + k * n + k + 1, *rest = v + n, *vectors = p->vectors + (k + 1) * n;
        p->beside[k] = make_reflection(v, count);

        sum_rows(p, v, rest, count, count);
        kernel->add_scaled(p->sum, v, -fx_dot(v, p->sum, count) / 2, count);
        for (size_t i = 0; i < count; i++) {
            kernel->add_scaled(rest + i * n, p->sum, -v[i], count);
            kernel->add_scaled(rest + i * n, v, -p->sum[i], count);
        }
        sum_rows(p, v, vectors, count, n);
        for (size_t i = 0; i < count; i++)
            kernel->add_scaled(vectors + i * n, p->sum, -v[i], n);
    }
    for (size_t k = 0; k < n; k++)
        p->diagonal[k] = p->gram[k * n + k];
}

/* The first turn makes a bulge beside the band, and each further turn moves it one row down. */
static void qr_step(const problem *p, size_t first, size_t last)
{
    double *d = p->diagonal, *e = p->beside;
    double half = (d[last - 1] - d[last]) / 2, square = e[last - 1] * e[last - 1];
    double shift = d[last] - square / (half + copysign(sqrt(half * half + square), half));

    double x = d[first] - shift, bulge = e[first];
    for (size_t k = first; k < last; k++) {
        double length = sqrt(x * x + bulge * bulge);
        double cosine = length > 0 ? x / length : 1, sine = length > 0 ? bulge / length : 0;
        double mixed = sine * (d[k + 1] - d[k]) + 2 * cosine * e[k];
        if (k > first)
            e[k - 1] = length;
        d[k] += sine * mixed;
        d[k + 1] -= sine * mixed;
        x = e[k] = cosine * mixed - e[k];
        if (k + 1 < last) {
            bulge = sine * e[k + 1];
            e[k + 1] *= cosine;
        }
        fx_kernel()->turn(p->vectors + k * p->n, p->vectors + (k + 1) * p->n, cosine, sine, p->n);
    }
}

static void make_diagonal(const problem *p)
{
    for (size_t last = p->n; last-- > 1;) {
        for (int step = 0; step < MOST_STEPS && fabs(p->beside[last - 1]) > negligible; step++) {
            size_t first = last - 1;
            while (first > 0 && fabs(p->beside[first - 1]) > negligible)
                first--;
            qr_step(p, first, last);
        }
    }
}

static void sort_falling(const problem *p)
{
    double *d = p->diagonal;
    for (size_t i = 0; i < p->n; i++) {
        size_t most = i;
        for (size_t j = i + 1; j < p->n; j++)
            most = d[j] > d[most] ? j : most;
        if (most == i)
            continue;
        double value = d[most];
        d[most] = d[i];
        d[i] = value;
        /* A quarter turn swaps two vectors, but for a sign. */
        fx_kernel()->turn(p->vectors + i * p->n, p->vectors + most * p->n, 0, 1, p->n);
    }
}

static fx_status solve(const problem *p, fx_error *err)
{
    size_t n = p->n;
    double trace = 0;
    for (size_t i = 0; i < n; i++)
        trace += p->gram[i * n + i];
    if (!isfinite(trace))
        return fx_reject(err, "cannot factor a matrix whose values are not finite");

    for (size_t i = 0; i < n * n; i++) {
        p->gram[i] = trace > 0 ? p->gram[i] / trace : 0;
        p->vectors[i] = i % (n + 1) == 0;
    }
    make_tridiagonal(p);
    make_diagonal(p);
    sort_falling(p);
    for (size_t i = 0; i < n; i++)
        p->diagonal[i] = p->diagonal[i] > 0 ? sqrt(p->diagonal[i] * trace) : 0;
    return FX_OK;
}

fx_status fx_matrix_svd(double *values, double *vectors, fx_matrix a, fx_scratch *scratch,
                        fx_error *err)
{
    size_t n = a.columns;
    fx_scratch_level mark = fx_scratch_mark(scratch);
    double *gram = fx_scratch_push(scratch, (n + 2) * n * sizeof *gram);
    fx_status st = gram ? fx_matrix_gram(gram, a, scratch, err) : fx_out_of_memory(err);
    if (st == FX_OK)
        st = solve(&(problem){n, gram, vectors, values, gram + n * n, gram + (n + 1) * n}, err);
    fx_scratch_rewind(scratch, mark);
    return st;
}
