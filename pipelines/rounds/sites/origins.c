/* Each of a few matrices votes, and a site is refused only if nearly all are against it. So a new
 * head cannot outvote its body. Vectors have no vote, since they start as zeros or ones anywhere.
 */
#include "pipelines/rounds/sites/origins.h"

#include <math.h>

#include "core/model/cast.h"
#include "core/model/distance.h"
#include "core/model/roles.h"
#include "pipelines/rounds/combine/method.h"

enum { MOST_VOTERS = 8, LEAST_VALUES = 128, MOST_VALUES = 1 << 14 };

typedef struct {
    unsigned cast, against;
} tally;

typedef struct {
    tally difference, whole, stranger;
    const fx_model *peer; /* The site that it was last compared with. */
} site_ballot;

typedef struct {
    const fx_aggregation *of;
    site_ballot *ballots; /* For each site. */
    fx_scratch scratch;
    double *own, *base, *peer; /* The first chunk of one tensor. */
} poll;

static void vote(tally *votes, bool against)
{
    votes->cast++;
    votes->against += against;
}

static bool is_carried(tally votes)
{
    return 4 * votes.against > 3 * votes.cast;
}

static bool may_vote(const fx_tensor *tensor)
{
    return tensor->role == FX_ROLE_WEIGHT && fx_dtype_is_float(tensor->dtype) &&
           tensor->count >= LEAST_VALUES && !fx_tensor_is_vector(tensor);
}

static size_t count_voters(const fx_model *model)
{
    size_t count = 0;
    for (size_t t = 0; t < model->count; t++)
        count += may_vote(&model->tensors[t]);
    return count;
}

/* Sets `*found` if the model has a tensor like `wanted`, and then reads its first chunk. */
static fx_status glance(poll *p, const fx_model *model, const fx_tensor *wanted, double *values,
                        bool *found, fx_error *err)
{
    const fx_tensor *tensor = model ? fx_model_find(model, wanted->name) : NULL;
    *found = tensor && fx_dtype_is_float(tensor->dtype) && fx_tensor_same_shape(tensor, wanted);
    if (!*found)
        return FX_OK;
    fx_reader *reader = NULL;
    fx_status st = fx_reader_new(&reader, model, tensor, err);
    if (st == FX_OK)
        st = fx_reader_read_doubles(reader, 0, values, &p->scratch, err);
    fx_reader_free(reader);
    return st;
}

static fx_kinship kinship(const double *values, const double *start, const fx_tensor *tensor)
{
    size_t count = FX_MIN(tensor->count, (uint64_t)MOST_VALUES);
    fx_distance distance = fx_distance_of(values, FX_F64, start, FX_F64, count);
    return fx_distance_kinship(&distance, count);
}

/* A head or an adapter may be trained from a start of its own, and is averaged all the same. */
static bool may_start_anew(const fx_model *site, const fx_tensor *tensor, const fx_model *base)
{
    return strcasestr(tensor->name, "lora") || count_voters(site) < 2 ||
           (base && fx_model_values(site) < fx_model_values(base) / 2);
}

static void vote_on_base(poll *p, size_t site, const fx_tensor *tensor, fx_kinship kin)
{
    const fx_model *model = p->of->sites[site];
    site_ballot *ballot = &p->ballots[site];
    if (p->of
            ->adds_updates) /* A lone matrix that started at zero may well move as it did before. */
        vote(&ballot->whole,
             kin == FX_KIN_SAME || (kin == FX_KIN_CLOSE && count_voters(model) > 1));
    else
        vote(&ballot->difference,
             kin == FX_KIN_SMALL ||
                 (kin == FX_KIN_LOST && !may_start_anew(model, tensor, p->of->base)));
}

/* Compares each site's tensor with the base's or, without one, with that of the first site. */
static fx_status poll_tensor(poll *p, size_t first, const fx_tensor *tensor, fx_error *err)
{
    const fx_aggregation *of = p->of;
    bool has_base, found;
    FX_TRY(glance(p, of->base, tensor, p->base, &has_base, err));
    for (size_t i = first; i < of->count; i++) {
        double *values = i == first ? p->peer : p->own;
        FX_TRY(glance(p, of->sites[i], tensor, values, &found, err));
        fx_kinship to_base = found && has_base ? kinship(values, p->base, tensor) : FX_KIN_UNKNOWN;
        if (to_base != FX_KIN_UNKNOWN)
            vote_on_base(p, i, tensor, to_base);
        if (!found || i == first || of->adds_updates || strcasestr(tensor->name, "lora") ||
            (has_base && to_base == FX_KIN_UNKNOWN))
            continue;
        size_t count = FX_MIN(tensor->count, (uint64_t)MOST_VALUES);
        fx_distance apart = fx_distance_of(values, FX_F64, p->peer, FX_F64, count);
        if (fx_distance_kinship(&apart, count) == FX_KIN_UNKNOWN)
            continue;
        bool is_from_base = has_base && to_base < FX_KIN_LOST;
        vote(&p->ballots[i].stranger, !is_from_base && fx_distance_is_chance(&apart, count));
        p->ballots[i].peer = of->sites[first];
    }
    return FX_OK;
}

/* The voters are spread over the model. Unless the sites sent different parts, all are the first's.
 */
static fx_status poll_site(poll *p, size_t site, fx_error *err)
{
    const fx_model *model = p->of->sites[site];
    size_t stride = count_voters(model) / (MOST_VOTERS + 1) + 1, seen = 0;
    for (const fx_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
        size_t first = 0;
        while (!fx_model_find(p->of->sites[first], t->name))
            first++;
        if (first == site && may_vote(t) && seen++ % stride == 0)
            FX_TRY(poll_tensor(p, site, t, err));
    }
    return FX_OK;
}

static fx_line past_it(void)
{
    fx_line line = {""};
    fx_line_add(&line, "", "if they are sound, set %s to keep", fx_option("bad_sites"));
    return line;
}

static fx_status refuse_difference(const fx_model *site, const char *why, const char *subject,
                                   fx_error *err)
{
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             FX_HINT("if all the sites sent differences, give %s and %s; %s",
                                     fx_option("updates"), fx_option("base"), past_it().text),
                             "'%s' looks like a difference, and not a model: %s '%s'", site->path,
                             why, subject);
}

/* Even without a base, one thing gives a difference away for certain. */
static fx_status check_variances(poll *p, const fx_model *site, fx_error *err)
{
    for (const fx_tensor *t = site->tensors; t < site->tensors + site->count; t++) {
        bool found = false;
        size_t negative = 0;
        if (t->role == FX_ROLE_STATISTIC && fx_ends_with(t->name, "running_var"))
            FX_TRY(glance(p, site, t, p->own, &found, err));
        for (size_t i = 0; found && i < fx_chunk_values(t, 0); i++)
            negative += p->own[i] < 0;
        if (negative > t->count / 4) /* Noise or a lossy pipeline may leave a few. */
            return refuse_difference(site, "it has negative variances in", t->name, err);
    }
    return FX_OK;
}

static fx_status judge(poll *p, size_t i, fx_error *err)
{
    const fx_model *site = p->of->sites[i], *base = p->of->base;
    const site_ballot *ballot = &p->ballots[i];
    if (!fx_site_counts(p->of, i))
        return FX_OK;
    if (!base)
        FX_TRY(check_variances(p, site, err));
    else if (is_carried(ballot->difference))
        return refuse_difference(site, "its weights have nothing of those of the base", base->path,
                                 err);
    else if (is_carried(ballot->whole))
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            FX_HINT("if all the sites sent models, do without %s; %s", fx_option("updates"),
                    past_it().text),
            "'%s' looks like a model, and not a difference: its weights are near those of the "
            "base '%s'",
            site->path, base->path);
    /* A single layer has one best answer, wherever it starts. */
    if (ballot->stranger.cast < 2 || !is_carried(ballot->stranger))
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("start every site from one model; differences need %s and %s; %s",
                fx_option("updates"), fx_option("base"), past_it().text),
        "'%s' and '%s' share no starting model, or one is a difference: their weights are "
        "unrelated",
        ballot->peer->path, site->path);
}

static fx_status run(poll *p, bool *unrelated, fx_error *err)
{
    size_t sites = p->of->count;
    p->own = fx_scratch_push(&p->scratch, 3 * FX_CHUNK_VALUES * sizeof *p->own);
    p->ballots = fx_scratch_push(&p->scratch, sites * sizeof *p->ballots);
    if (!p->own || !p->ballots)
        return fx_out_of_memory(err);
    p->base = p->own + FX_CHUNK_VALUES;
    p->peer = p->base + FX_CHUNK_VALUES;
    memset(p->ballots, 0, sites * sizeof *p->ballots);
    for (size_t i = 0; i < sites; i++)
        FX_TRY(poll_site(p, i, err));
    for (size_t i = 0; i < sites; i++)
        unrelated[i] = is_carried(p->ballots[i].difference) || is_carried(p->ballots[i].whole);
    for (size_t i = 0; i < sites; i++)
        FX_TRY(judge(p, i, err));
    return FX_OK;
}

fx_status fx_check_origins(const fx_aggregation *of, bool *unrelated, fx_error *err)
{
    poll p = {.of = of};
    fx_status st = run(&p, unrelated, err);
    fx_scratch_release(&p.scratch);
    return st;
}
