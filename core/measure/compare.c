/* Pairs tensors by name, guesses at renames among the rest, and reads each pair side by side. */
#include "core/measure/compare.h"

#include <stdlib.h>

#include "core/model/view.h"
#include "core/model/walk.h"

static fx_status compare_chunk(void *user, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    (void)user, (void)scratch, (void)err;
    fx_distance part = fx_distance_of(chunk->values.data, chunk->tensor->dtype,
                                      chunk->peer_values.data, chunk->peer->dtype, chunk->count);
    fx_buf_append(&chunk->result, &part, sizeof part);
    return FX_OK;
}

static fx_status merge_chunk(void *user, const fx_chunk *chunk, fx_error *err)
{
    (void)err;
    fx_distance_add((fx_distance *)user + chunk->position, (const void *)chunk->result.data);
    return FX_OK;
}

fx_status fx_compare_values(const fx_model *a, const fx_model *b, fx_distance *each,
                            const fx_context *ctx, fx_error *err)
{
    return fx_walk(a, &(fx_visitor){compare_chunk, merge_chunk, each, b}, ctx, err);
}

void fx_compare_tally(fx_distance *total, const fx_tensor *tensor, fx_distance part)
{
    if (fx_tensor_is_counter(tensor))
        part.aa = part.bb = part.ab = 0;
    fx_distance_add(total, &part);
}

typedef struct {
    const fx_model *a, *b;
    const fx_tensor **partner_of_a, **partner_of_b; /* By position. */
    fx_arena *arena;
} pairing;

static bool comparable(const fx_tensor *a, const fx_tensor *b)
{
    return fx_tensor_same_shape(a, b) &&
           fx_dtype_is_complex(a->dtype) == fx_dtype_is_complex(b->dtype);
}

static void pair(pairing *p, const fx_tensor *a, const fx_tensor *b)
{
    p->partner_of_a[a - p->a->tensors] = b;
    p->partner_of_b[b - p->b->tensors] = a;
}

static pairing mirrored(const pairing *p)
{
    return (pairing){p->b, p->a, p->partner_of_b, p->partner_of_a, p->arena};
}

/* Finds the names in B that are those of A without a prefix, such as "module.". */
static void pair_by_ending(pairing p)
{
    for (size_t i = 0; i < p.a->count; i++) {
        const fx_tensor *a = &p.a->tensors[i];
        for (const char *rest = a->name; !p.partner_of_a[i] && (rest = strpbrk(rest, "./"));) {
            const fx_tensor *b = fx_model_find(p.b, ++rest);
            if (b && !p.partner_of_b[b - p.b->tensors] && comparable(a, b))
                pair(&p, a, b);
        }
    }
}

static int order_shapes(const fx_tensor *a, const fx_tensor *b)
{
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    return memcmp(a->shape, b->shape, a->rank * sizeof *a->shape);
}

static int by_shape_and_position(const void *left, const void *right)
{
    const fx_tensor *a = *(const fx_tensor *const *)left, *b = *(const fx_tensor *const *)right;
    int order = order_shapes(a, b);
    return order ? order : (a > b) - (a < b);
}

/* The tensors of A that have no partner, ending with NULL. */
static const fx_tensor **unpaired_by_shape(pairing p)
{
    const fx_tensor **tensors = FX_NEW(p.arena, const fx_tensor *, p.a->count + 1);
    size_t count = 0;
    if (!tensors)
        return NULL;
    for (size_t i = 0; i < p.a->count; i++)
        if (!p.partner_of_a[i])
            tensors[count++] = &p.a->tensors[i];
    qsort(tensors, count, sizeof(const fx_tensor *), by_shape_and_position);
    return tensors;
}

/* What is left is paired in order, shape by shape. Only the values can confirm such a guess. */
static fx_status pair_by_shape(pairing *p, fx_error *err)
{
    const fx_tensor **a = unpaired_by_shape(*p), **b = unpaired_by_shape(mirrored(p));
    if (!a || !b)
        return fx_out_of_memory(err);
    while (*a && *b) {
        int order = order_shapes(*a, *b);
        if (comparable(*a, *b))
            pair(p, *a, *b);
        a += order <= 0;
        b += order >= 0;
    }
    return FX_OK;
}

static fx_status pair_tensors(pairing *p, fx_error *err)
{
    p->partner_of_a = FX_NEW(p->arena, const fx_tensor *, p->a->count);
    p->partner_of_b = FX_NEW(p->arena, const fx_tensor *, p->b->count);
    if (!p->partner_of_a || !p->partner_of_b)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < p->a->count; i++) {
        const fx_tensor *namesake = fx_model_find(p->b, p->a->tensors[i].name);
        if (namesake)
            pair(p, &p->a->tensors[i], namesake);
    }
    pair_by_ending(*p);
    pair_by_ending(mirrored(p));
    return pair_by_shape(p, err);
}

/* Fills one entry for each pair that can be compared, in the order of A. */
static fx_status read_pairs(const pairing *p, fx_distance *each, const fx_context *ctx,
                            fx_error *err)
{
    fx_model *a = NULL, *b = NULL;
    fx_status st = fx_view_new(&a, p->a, err);
    if (st == FX_OK)
        st = fx_view_new(&b, p->b, err);
    if (st == FX_OK) {
        a->count = b->count = 0;
        for (size_t i = 0; i < p->a->count; i++) {
            if (p->partner_of_a[i] && comparable(&p->a->tensors[i], p->partner_of_a[i])) {
                fx_view_append(a, &p->a->tensors[i]);
                fx_view_append(b, p->partner_of_a[i]);
            }
        }
        st = fx_compare_values(a, b, each, ctx, err);
    }
    fx_model_free(a);
    fx_model_free(b);
    return st;
}

static fx_change judge(const fx_match *match)
{
    const char *a = match->a->name, *b = match->b->name;
    if (fx_streq(a, b))
        return match->distance.unequal ? FX_CHANGED : FX_IDENTICAL;
    bool alike = !match->distance.unequal || fx_distance_cosine(&match->distance) > 0.9;
    return alike || fx_ends_with(a, b) || fx_ends_with(b, a) ? FX_RENAMED : FX_REMOVED;
}

static int worst_first(const void *left, const void *right)
{
    const fx_match *x = left, *y = right;
    double x_snr = fx_distance_snr(&x->distance), y_snr = fx_distance_snr(&y->distance);
    if (x->change != y->change)
        return x->change < y->change ? -1 : 1;
    if (x_snr != y_snr)
        return x_snr < y_snr ? -1 : 1;
    return (x->a ? x->a < y->a : x->b < y->b) ? -1 : 1;
}

static void list_matches(fx_comparison *result, pairing *p, const fx_distance *next)
{
    for (size_t i = 0; i < p->a->count; i++) {
        fx_match match = {.a = &p->a->tensors[i], .b = p->partner_of_a[i], .change = FX_REMOVED};
        if (match.b && comparable(match.a, match.b)) {
            match.distance = *next++;
            match.change = judge(&match);
        } else if (match.b) {
            match.change = fx_tensor_same_shape(match.a, match.b) ? FX_RETYPED : FX_RESHAPED;
        }
        if (match.b && match.change == FX_REMOVED) {
            p->partner_of_b[match.b - p->b->tensors] = NULL;
            match = (fx_match){.a = match.a, .change = FX_REMOVED};
        }
        fx_compare_tally(&result->total, match.a, match.distance);
        result->matches[result->count++] = match;
    }
    for (size_t i = 0; i < p->b->count; i++)
        if (!p->partner_of_b[i])
            result->matches[result->count++] =
                (fx_match){.b = &p->b->tensors[i], .change = FX_ADDED};
}

fx_status fx_compare(fx_comparison *result, const fx_model *a, const fx_model *b, fx_arena *arena,
                     const fx_context *ctx, fx_error *err)
{
    pairing p = {.a = a, .b = b, .arena = arena};
    fx_distance *distances = FX_NEW(arena, fx_distance, a->count);
    *result = (fx_comparison){.matches = FX_NEW(arena, fx_match, a->count + b->count)};
    if (!distances || !result->matches)
        return fx_out_of_memory(err);
    FX_TRY(pair_tensors(&p, err));
    FX_TRY(read_pairs(&p, distances, ctx, err));
    list_matches(result, &p, distances);
    qsort(result->matches, result->count, sizeof *result->matches, worst_first);
    result->same_tensors = result->count == 0 || result->matches[0].change >= FX_CHANGED;
    return FX_OK;
}
