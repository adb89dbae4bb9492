/* The best average of a given rank, from the Gram matrices of the two stacks alone.
 *
 * The exact average is L C R', where L and R have a column for each of the members' directions,
 * and the diagonal C has their shares and scales. With L = Q l and R = P r, that is Q (l C r') P',
 * so the SVD of the small core l C r' is that of the average. Its vectors are mixes of the columns
 * of L and R, which takes neither Q nor P, nor any inverse. */
#include <math.h>

#include "core/kernels/kernels.h"
#include "pipelines/rounds/adapters/module.h"

/* A singular value below this share of the largest is the rounding of the SVD. */
static const double least_value = 2e-7;

typedef struct {
    fx_module *module;
    size_t n; /* The module's directions. */
    double *grams[FX_SIDES];
    fx_scratch *scratch;
    fx_error *err;
} solving;

static double *zeros(const solving *s, size_t count)
{
    double *values = fx_scratch_push(s->scratch, (count + 1) * sizeof *values);
    return values ? memset(values, 0, count * sizeof *values) : NULL;
}

static double *row_of(fx_matrix m, size_t row)
{
    return fx_matrix_at(m, row, 0);
}

static double squares_of(const solving *s, fx_side side, const fx_member *member)
{
    double sum = 0;
    for (size_t k = member->first; k < member->first + member->rank; k++)
        sum += s->grams[side][k * s->n + k];
    return sum;
}

/* The screen is to name such a member, so the others are solved without it. */
static void set_aside_if_spoiled(const solving *s, fx_member *member)
{
    member->is_spoiled =
        !isfinite(squares_of(s, FX_LEFT, member) + squares_of(s, FX_RIGHT, member));
    for (fx_side side = FX_LEFT; member->is_spoiled && side <= FX_RIGHT; side++)
        for (size_t k = member->first; k < member->first + member->rank; k++)
            for (size_t i = 0; i < s->n; i++)
                s->grams[side][k * s->n + i] = s->grams[side][i * s->n + k] = 0;
}

static double inner_product(const solving *s, const fx_member *a, const fx_member *b)
{
    double sum = 0;
    for (size_t k = a->first; k < a->first + a->rank; k++)
        sum += fx_dot(s->grams[FX_LEFT] + k * s->n + b->first,
                      s->grams[FX_RIGHT] + k * s->n + b->first, b->rank);
    return a->scale * b->scale * sum;
}

/* Equal members get the very same place, as the screen looks for copies. */
static fx_status find_places(const solving *s)
{
    const fx_module *module = s->module;
    size_t count = module->count, rank;
    double *gram = zeros(s, 2 * count * count);
    if (!gram)
        return fx_out_of_memory(s->err);
    double *r = gram + count * count;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < count; j++)
            gram[i * count + j] = inner_product(s, &module->members[i], &module->members[j]);
    FX_TRY(fx_matrix_cholesky(r, &rank, gram, count, s->scratch, s->err));
    for (size_t i = 0; i < count; i++) {
        size_t same = 0;
        while (memcmp(gram + same * count, gram + i * count, count * sizeof *gram) != 0)
            same++;
        for (size_t k = 0; k < count; k++)
            module->places[i * count + k] =
                module->members[i].is_spoiled ? NAN : r[k * count + same];
    }
    return FX_OK;
}

/* The base, or else the site that counts most. */
static const fx_member *reference_of(const fx_module *module)
{
    const fx_member *best = module->lead;
    for (const fx_member *each = module->members; each < module->members + module->count; each++)
        best = each->share > best->share ? each : best;
    return module->base ? module->base : best;
}

/* Multiplies each column by its entry of C. Returns the length of the longest term of L C R'. */
static double weigh(const solving *s, fx_matrix m)
{
    const fx_module *module = s->module;
    double longest = 0;
    for (const fx_member *each = module->members; each < module->members + module->count; each++) {
        double weight = each->share * each->scale / module->lead->scale;
        for (size_t k = each->first; k < each->first + each->rank; k++) {
            size_t at = k * s->n + k;
            longest =
                fmax(longest, fabs(weight) * sqrt(s->grams[FX_LEFT][at] * s->grams[FX_RIGHT][at]));
            for (size_t row = 0; row < m.rows; row++)
                row_of(m, row)[k] *= weight;
        }
    }
    return longest;
}

/* For each singular triple u, s, v that the rank has room for, the left mix gives s u, and the
 * right one s s v. `values` gets those s, and keeps zeros for the directions that are not used. */
static fx_status decompose(const solving *s, double *values)
{
    fx_module *module = s->module;
    size_t n = s->n, ranks[FX_SIDES];
    double *room = zeros(s, 5 * n * n + n);
    if (!room)
        return fx_out_of_memory(s->err);
    for (fx_side side = FX_LEFT; side <= FX_RIGHT; side++)
        FX_TRY(fx_matrix_cholesky(room + side * n * n, &ranks[side], s->grams[side], n, s->scratch,
                                  s->err));
    if (!ranks[FX_LEFT] || !ranks[FX_RIGHT])
        return FX_OK;
    fx_matrix l = fx_matrix_of_doubles(room, ranks[FX_LEFT], n);
    fx_matrix r = fx_matrix_of_doubles(room + n * n, ranks[FX_RIGHT], n);
    fx_matrix core = fx_matrix_of_doubles(room + 2 * n * n, l.rows, r.rows);
    fx_matrix v = fx_matrix_of_doubles(room + 3 * n * n, r.rows, r.rows);
    double *all = room + 5 * n * n, longest = weigh(s, r);
    FX_TRY(fx_matrix_multiply(core, l, fx_matrix_transposed(r), s->scratch, s->err));
    FX_TRY(fx_matrix_svd(all, v.values, core, s->scratch, s->err));

    size_t used = 0;
    for (size_t j = 0; j < v.rows && all[j] > least_value * fmax(all[0], longest); j++) {
        double squares = all[j] * module->lead->scale * all[j] * module->lead->scale;
        module->squares += squares;
        if (j < module->rank)
            values[used++] = all[j];
        else
            module->lost_squares += squares;
    }
    if (!used)
        return FX_OK;
    fx_matrix su = fx_matrix_of_doubles(room + 4 * n * n, used, l.rows), mixes[FX_SIDES];
    for (fx_side side = FX_LEFT; side <= FX_RIGHT; side++)
        mixes[side] = fx_matrix_columns(fx_matrix_rows(fx_module_mix(module, side), 0, used), 0, n);
    v = fx_matrix_rows(v, 0, used);
    weigh(s, l);
    FX_TRY(fx_matrix_multiply(mixes[FX_LEFT], v, r, s->scratch, s->err));
    FX_TRY(fx_matrix_multiply(su, v, fx_matrix_transposed(core), s->scratch, s->err));
    return fx_matrix_multiply(mixes[FX_RIGHT], su, l, s->scratch, s->err);
}

static void scale(double *values, double factor, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] *= factor;
}

/* LoRA starts with one factor random and the other zero, and the gradient of each is in proportion
 * to the other. So the larger factor keeps the length of its directions, and the smaller carries
 * the singular values. A direction that is not used starts anew in the same way. */
static void share_out(const solving *s, const fx_member *reference, const double *values)
{
    fx_module *module = s->module;
    double left = squares_of(s, FX_LEFT, reference), right = squares_of(s, FX_RIGHT, reference);
    double length = left + right > 0 ? sqrt(fmax(left, right) / (double)reference->rank) : 1;
    module->anchor = left > right ? FX_LEFT : FX_RIGHT;
    for (size_t j = 0; j < module->rank; j++) {
        if (values[j] == 0) {
            row_of(fx_module_mix(module, module->anchor), j)[s->n + j] = length;
            continue;
        }
        double to_left = module->anchor == FX_LEFT ? length / values[j] : 1 / length;
        scale(row_of(fx_module_mix(module, FX_LEFT), j), to_left, s->n);
        scale(row_of(fx_module_mix(module, FX_RIGHT), j), 1 / (to_left * values[j] * values[j]),
              s->n);
    }
}

/* Makes a row orthogonal to those above it and, if enough is left of it, of length one. */
static bool make_orthonormal(fx_matrix m, size_t index)
{
    double *row = row_of(m, index), before = fx_dot(row, row, m.columns);
    for (size_t i = 0; i < 2 * index; i++) /* The second pass takes out the first one's rounding. */
        fx_kernel()->add_scaled(row, row_of(m, i % index),
                                -fx_dot(row, row_of(m, i % index), m.columns), m.columns);
    double after = fx_dot(row, row, m.columns);
    if (!(after > before / (double)(4 * m.columns)))
        return false;
    scale(row, 1 / sqrt(after), m.columns);
    return true;
}

/* Replaces a square, U S V', by the rotation that is nearest to it, U V'. */
static fx_status make_rotation(const solving *s, fx_matrix m)
{
    size_t n = m.rows;
    double *room = zeros(s, 2 * n * n + n);
    if (!room)
        return fx_out_of_memory(s->err);
    fx_matrix v = fx_matrix_of_doubles(room, n, n), u = fx_matrix_of_doubles(room + n * n, n, n);
    FX_TRY(fx_matrix_svd(room + 2 * n * n, room, m, s->scratch, s->err));
    FX_TRY(fx_matrix_multiply(u, v, fx_matrix_transposed(m), s->scratch, s->err));
    for (size_t j = 0, axis = 0; j < n; j++)
        while (!make_orthonormal(u, j)) { /* Its singular value is zero, so any direction does. */
            memset(row_of(u, j), 0, n * sizeof *room);
            row_of(u, j)[axis++ % n] = 1;
        }
    return fx_matrix_multiply(m, fx_matrix_transposed(u), v, s->scratch, s->err);
}

/* One rotation of both factors leaves their product as it is. This takes the one that brings them
 * nearest to the reference's (orthogonal Procrustes), so that their difference is small. */
static fx_status turn_toward(const solving *s, const fx_member *reference)
{
    const fx_module *module = s->module;
    size_t rank = module->rank, width = s->n + rank, shared = FX_MIN(rank, reference->rank);
    double *room = zeros(s, rank * (rank + width));
    if (!room)
        return fx_out_of_memory(s->err);
    fx_matrix turn = fx_matrix_of_doubles(room, rank, rank);
    fx_matrix turned = fx_matrix_of_doubles(room + rank * rank, rank, width);
    for (fx_side side = FX_LEFT; side <= FX_RIGHT; side++)
        FX_TRY(fx_matrix_multiply_add(
            fx_matrix_rows(turn, 0, shared),
            fx_matrix_of_doubles(s->grams[side] + reference->first * s->n, shared, s->n),
            fx_matrix_transposed(fx_matrix_columns(fx_module_mix(module, side), 0, s->n)),
            s->scratch, s->err));
    FX_TRY(make_rotation(s, turn));
    for (fx_side side = FX_LEFT; side <= FX_RIGHT; side++) {
        FX_TRY(fx_matrix_multiply(turned, turn, fx_module_mix(module, side), s->scratch, s->err));
        fx_matrix_copy(fx_module_mix(module, side), turned);
    }
    return FX_OK;
}

fx_status fx_module_solve(fx_module *module, const fx_stack stacks[FX_SIDES], fx_scratch *scratch,
                          fx_error *err)
{
    solving s = {module, module->directions, .scratch = scratch, .err = err};
    double *values = zeros(&s, module->rank);
    for (fx_side side = FX_LEFT; side <= FX_RIGHT; side++) {
        if (!values || !(s.grams[side] = zeros(&s, s.n * s.n)))
            return fx_out_of_memory(err);
        FX_TRY(fx_stack_gram(&stacks[side], s.grams[side], scratch, err));
        memset(module->mixes[side], 0, module->rank * (s.n + module->rank) * sizeof(double));
    }
    for (size_t i = 0; i < module->count; i++)
        set_aside_if_spoiled(&s, &module->members[i]);
    FX_TRY(find_places(&s));

    module->squares = module->lost_squares = 0;
    FX_TRY(decompose(&s, values));
    share_out(&s, reference_of(module), values);
    return turn_toward(&s, reference_of(module));
}
