/* Pairs tensors by name, guesses at renames among the rest, and reads each pair side by side. */
#include "core/measure/compare.h"

#include <math.h>
#include <stdlib.h>

#include "core/model/counterpart.h"
#include "core/model/view.h"
#include "core/model/walk.h"

/* Unrelated weights have a cosine near zero, and a lossy or trained copy keeps more than this. */
static const double least_cosine_of_renamed = 0.9;

static fx_status compare_chunk(void *user, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    (void)user, (void)scratch, (void)err;
    fx_fidelity part =
        fx_fidelity_of_update(chunk->values.data, chunk->tensor, chunk->peer_values.data,
                              chunk->peer->dtype, chunk->second_peer_values.data, chunk->count);
    fx_buf_append(&chunk->result, &part, sizeof part);
    return FX_OK;
}

static fx_status merge_chunk(void *user, const fx_chunk *chunk, fx_error *err)
{
    (void)err;
    fx_fidelity_add((fx_fidelity *)user + chunk->position, (const void *)chunk->result.data);
    return FX_OK;
}

fx_status fx_compare_values(const fx_model *a, const fx_model *b, const fx_model *base,
                            fx_fidelity *each, const fx_context *ctx, fx_error *err)
{
    fx_model *lined_up = NULL;
    fx_status st = base ? fx_counterpart_new(&lined_up, a, base, err) : FX_OK;
    fx_visitor visitor = {compare_chunk, merge_chunk, each, .peer = b, .second_peer = lined_up};
    if (st == FX_OK)
        st = fx_walk(a, &visitor, ctx, err);
    fx_model_free(lined_up);
    return st;
}

fx_status fx_check_related(const fx_model *model, const fx_model *base, fx_error *err)
{
    fx_model *lined_up = NULL;
    fx_status st = fx_counterpart_new(&lined_up, model, base, err);
    bool is_related = model->count == 0;
    for (size_t i = 0; st == FX_OK && i < model->count; i++)
        is_related |= fx_counterpart_exists(&lined_up->tensors[i]);
    fx_model_free(lined_up);
    if (st != FX_OK || is_related)
        return st;
    return fx_fail_with_hint(err, FX_ERR_DATA, "give the model that the round started from",
                             "the base '%s' has no tensor with the name and shape of one in '%s'",
                             base->path, model->path);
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

/* Skips a layer's number, such as the "_1" that Keras adds to its second "dense". */
static const char *skip_number(const char *name)
{
    for (size_t digits; (digits = strspn(name + (*name == '_'), "0123456789"));)
        name += (*name == '_') + digits;
    return name;
}

static int order_unnumbered(const char *a, const char *b)
{
    for (;; a++, b++) {
        a = skip_number(a), b = skip_number(b);
        if (*a != *b || !*a)
            return (unsigned char)*a - (unsigned char)*b;
    }
}

static int order_shapes_and_names(const fx_tensor *a, const fx_tensor *b)
{
    int order = order_shapes(a, b);
    return order ? order : order_unnumbered(a->name, b->name);
}

typedef int tensor_order(const fx_tensor *a, const fx_tensor *b);

static int by_order_and_position(const void *left, const void *right, void *order)
{
    const fx_tensor *a = *(const fx_tensor *const *)left, *b = *(const fx_tensor *const *)right;
    int sign = (*(tensor_order **)order)(a, b);
    return sign ? sign : (a > b) - (a < b);
}

/* The tensors of A that have no partner, sorted, and ending with NULL. */
static const fx_tensor **unpaired(pairing p, tensor_order *order)
{
    const fx_tensor **candidates = FX_NEW(p.arena, const fx_tensor *, p.a->count + 1);
    size_t count = 0;
    if (!candidates)
        return NULL;
    for (size_t i = 0; i < p.a->count; i++)
        if (!p.partner_of_a[i])
            candidates[count++] = &p.a->tensors[i];
    qsort_r(candidates, count, sizeof(const fx_tensor *), by_order_and_position, &order);
    return candidates;
}

/* Pairs what is left, in the models' own order, wherever `order` sees no difference. */
static fx_status pair_alike(pairing *p, tensor_order *order, fx_error *err)
{
    const fx_tensor **a = unpaired(*p, order), **b = unpaired(mirrored(p), order);
    if (!a || !b)
        return fx_out_of_memory(err);
    while (*a && *b) {
        int sign = order(*a, *b);
        if (sign == 0 && comparable(*a, *b))
            pair(p, *a, *b);
        a += sign <= 0;
        b += sign >= 0;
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
    FX_TRY(pair_alike(p, order_shapes_and_names, err));
    return pair_alike(p, order_shapes, err); /* Only the values can confirm such a guess. */
}

/* Fills one entry for each pair that can be compared, in the order of A. */
static fx_status read_pairs(const pairing *p, const fx_model *base, fx_fidelity *each,
                            const fx_context *ctx, fx_error *err)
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
        st = fx_compare_values(a, b, base, each, ctx, err);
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
    bool alike =
        !match->distance.unequal || fx_distance_cosine(&match->distance) > least_cosine_of_renamed;
    bool named_alike = fx_ends_with(a, b) || fx_ends_with(b, a) || order_unnumbered(a, b) == 0;
    return alike || named_alike ? FX_RENAMED : FX_REMOVED;
}

static int worst_first(const void *left, const void *right)
{
    const fx_match *x = left, *y = right;
    if (x->change != y->change)
        return x->change < y->change ? -1 : 1;
    if (x->snr != y->snr)
        return x->snr < y->snr ? -1 : 1;
    return (x->a ? x->a < y->a : x->b < y->b) ? -1 : 1;
}

/* Clears the entry in `each` of a pair that turns out to be none. */
static fx_status list_matches(fx_comparison *result, pairing *p, fx_fidelity *each, fx_error *err)
{
    for (size_t i = 0; i < p->a->count; i++) {
        fx_match match = {
            .a = &p->a->tensors[i], .b = p->partner_of_a[i], .change = FX_REMOVED, .snr = INFINITY};
        if (match.b && comparable(match.a, match.b)) {
            match.distance = fx_fidelity_distance(each);
            match.change = judge(&match);
            if (match.change == FX_REMOVED)
                *each = (fx_fidelity){0};
            FX_TRY(fx_fidelity_snr(&match.snr, each++, err));
        } else if (match.b) {
            match.change = fx_tensor_same_shape(match.a, match.b) ? FX_RETYPED : FX_RESHAPED;
        }
        if (match.b && match.change == FX_REMOVED) {
            p->partner_of_b[match.b - p->b->tensors] = NULL;
            match = (fx_match){.a = match.a, .change = FX_REMOVED, .snr = INFINITY};
        }
        result->compared_values |= match.change >= FX_RENAMED && match.a->count > 0;
        result->matches[result->count++] = match;
    }
    for (size_t i = 0; i < p->b->count; i++)
        if (!p->partner_of_b[i])
            result->matches[result->count++] =
                (fx_match){.b = &p->b->tensors[i], .change = FX_ADDED, .snr = INFINITY};
    return FX_OK;
}

fx_status fx_compare(fx_comparison *result, const fx_model *a, const fx_model *b,
                     const fx_model *base, fx_arena *arena, const fx_context *ctx, fx_error *err)
{
    pairing p = {.a = a, .b = b, .arena = arena};
    fx_fidelity *each = FX_NEW(arena, fx_fidelity, a->count);
    *result = (fx_comparison){.matches = FX_NEW(arena, fx_match, a->count + b->count)};
    if (!each || !result->matches)
        return fx_out_of_memory(err);
    if (base)
        FX_TRY(fx_check_related(a, base, err));
    FX_TRY(pair_tensors(&p, err));
    FX_TRY(read_pairs(&p, base, each, ctx, err));
    FX_TRY(list_matches(result, &p, each, err));
    FX_TRY(fx_fidelity_total(&result->total, NULL, each, a->count, err));
    qsort(result->matches, result->count, sizeof *result->matches, worst_first);
    result->same_tensors = result->count == 0 || result->matches[0].change >= FX_CHANGED;
    for (const fx_match *m = result->matches; m < result->matches + result->count; m++)
        if (m->distance.unequal && (!result->worst || m->snr < result->worst->snr))
            result->worst = m;
    return FX_OK;
}
