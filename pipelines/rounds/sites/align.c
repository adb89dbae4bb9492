/* Names first, then tied weights and scalars, then differences, and last what a site lacks. */
#include "pipelines/rounds/sites/align.h"

#include "core/model/patchwork.h"
#include "core/model/rearrange.h"
#include "core/model/ties.h"
#include "core/model/view.h"
#include "pipelines/rounds/combine/sum.h"
#include "pipelines/rounds/sites/origins.h"

/* A place for a model that is freed with the alignment. It moves with the next call. */
static fx_status new_place(fx_alignment *self, fx_model ***place, fx_error *err)
{
    fx_model **grown =
        fx_arena_grow(&self->arena, self->made, self->made_count, sizeof(fx_model *));
    if (!grown)
        return fx_out_of_memory(err);
    self->made = grown;
    *place = &grown[self->made_count++];
    **place = NULL;
    return FX_OK;
}

/* Replaces `*model` with a view of it. */
static fx_status edit(fx_alignment *self, const fx_model **model, fx_model **view, fx_error *err)
{
    fx_model **place;
    FX_TRY(new_place(self, &place, err));
    FX_TRY(fx_view_new(place, *model, err));
    *model = *view = *place;
    return fx_model_index_names(*view, err);
}

static fx_status take_names(fx_alignment *self, const fx_model **model, fx_error *err)
{
    fx_model *view;
    if (!self->like || !*model)
        return FX_OK;
    FX_TRY(edit(self, model, &view, err));
    return fx_view_take_names(view, self->like, err);
}

static bool are_alike(const fx_model *model, const fx_model *other)
{
    for (const fx_tensor *t = other->tensors; t < other->tensors + other->count; t++) {
        const fx_tensor *found = fx_model_find(model, t->name);
        if (!found || found->rank != t->rank)
            return false;
    }
    return true;
}

/* Gives `*model` the second names that `other` has for tied weights, and its shapes for scalars. */
static fx_status conform(fx_alignment *self, const fx_model **model, const fx_model *other,
                         fx_error *err)
{
    fx_model *view;
    if (!*model || !other || are_alike(*model, other))
        return FX_OK;
    FX_TRY(edit(self, model, &view, err));
    fx_view_match_scalars(view, other);
    return fx_view_add_ties(view, other, err);
}

/* The base has the last word, since a state's moments have its shapes. */
static fx_status conform_all(fx_alignment *self, const fx_model **sites, fx_aggregation *of,
                             fx_error *err)
{
    const fx_model *fullest = sites[0];
    for (size_t i = 1; i < of->count; i++)
        fullest = sites[i]->count > fullest->count ? sites[i] : fullest;
    for (size_t i = 0; i < of->count; i++) {
        FX_TRY(conform(self, &sites[i], fullest, err));
        FX_TRY(conform(self, &sites[i], of->base, err));
    }
    return conform(self, &of->base, sites[0], err);
}

static const fx_tensor *first_missing(const fx_model *model, const fx_model *other)
{
    for (const fx_tensor *t = other->tensors; t < other->tensors + other->count; t++)
        if (!fx_model_find(model, t->name))
            return t;
    return NULL;
}

static bool shares_a_name(const fx_model *model, const fx_model *other)
{
    for (size_t t = 0; t < other->count; t++)
        if (fx_model_find(model, other->tensors[t].name))
            return true;
    return false;
}

static fx_status check_has_all(const fx_model *site, const fx_model *other, fx_error *err)
{
    const fx_tensor *missing = first_missing(site, other);
    if (!missing)
        return FX_OK;
    fx_error_set(err, "'%s' lacks the tensor '%s', which '%s' has", site->path, missing->name,
                 other->path);
    if (site->count == other->count || !shares_a_name(site, other))
        fx_error_hint(err,
                      "for one model under other names, give %s or %s; for sites that send "
                      "different parts of it, give %s",
                      fx_option("like"), fx_option("strip_prefix"), fx_option("partial"));
    else
        fx_error_hint(err, "%s%s averages each tensor over the sites that have it",
                      fx_model_stops_short(site, other)
                          ? "it ends before that tensor; if that is meant, "
                          : "",
                      fx_option("partial"));
    return FX_ERR_DATA;
}

/* Without a base, nothing else would tell two parts from one model under two sets of names. */
static fx_status check_overlaps(const fx_aggregation *of, size_t site, fx_error *err)
{
    for (size_t i = 0; i < of->count; i++)
        if (of->count == 1 || (i != site && shares_a_name(of->sites[site], of->sites[i])))
            return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("for one model under other names, give %s or %s; for parts "
                "of a model, give the whole with %s",
                fx_option("like"), fx_option("strip_prefix"), fx_option("base")),
        "'%s' has no tensor in common with another site", of->sites[site]->path);
}

static fx_status check_names(const fx_alignment *self, const fx_aggregation *of, fx_error *err)
{
    for (size_t i = 1; !self->is_partial && i < of->count; i++) {
        FX_TRY(check_has_all(of->sites[i], of->sites[0], err));
        FX_TRY(check_has_all(of->sites[0], of->sites[i], err));
    }
    for (size_t i = 0; self->is_partial && !of->base && i < of->count; i++)
        FX_TRY(check_overlaps(of, i, err));
    return FX_OK;
}

/* Every tensor that some site has, as the first such site has it. */
static fx_status unite(fx_alignment *self, const fx_aggregation *of, const fx_model **all,
                       fx_error *err)
{
    *all = of->sites[0];
    for (size_t i = 1; i < of->count; i++) {
        fx_model **place;
        if (!first_missing(*all, of->sites[i]))
            continue;
        FX_TRY(new_place(self, &place, err));
        FX_TRY(fx_model_complete(place, *all, of->sites[i], err));
        *all = *place;
    }
    return FX_OK;
}

static fx_status borrow(fx_model *filled, const fx_tensor *tensor, const fx_model *base,
                        fx_error *err)
{
    const fx_tensor *start = base ? fx_model_find(base, tensor->name) : NULL;
    if (start && fx_tensor_same_shape(start, tensor))
        return fx_patchwork_add(filled, base, start, err);
    return fx_patchwork_add(filled, NULL, tensor, err);
}

static fx_status fill(fx_alignment *self, const fx_model **site, const fx_model *all,
                      const fx_model *base, fx_error *err)
{
    fx_model **place;
    if ((*site)->count == all->count)
        return FX_OK;
    FX_TRY(new_place(self, &place, err));
    FX_TRY(fx_patchwork_new(place, *site, err));
    for (const fx_tensor *t = all->tensors; t < all->tensors + all->count; t++) {
        const fx_tensor *own = fx_model_find(*site, t->name);
        FX_TRY(own ? fx_patchwork_add(*place, *site, own, err) : borrow(*place, t, base, err));
    }
    *site = *place;
    return fx_model_index_names(*place, err);
}

/* Gives `of` a list of sites that may be changed. */
static fx_status take_over(fx_alignment *self, fx_aggregation *of, const fx_model ***sites,
                           fx_error *err)
{
    of->sites = *sites =
        fx_arena_copy(&self->arena, of->sites, of->count * sizeof(const fx_model *));
    return *sites ? FX_OK : fx_out_of_memory(err);
}

fx_status fx_align_sites(fx_alignment *self, fx_aggregation *of, fx_error *err)
{
    const fx_model **sites;
    FX_TRY(take_over(self, of, &sites, err));
    for (size_t i = 0; i < of->count; i++) {
        FX_TRY(fx_model_check_has_values(sites[i], err));
        FX_TRY(take_names(self, &sites[i], err));
    }
    FX_TRY(take_names(self, &of->base, err));
    FX_TRY(take_names(self, &self->rest, err));
    FX_TRY(conform_all(self, sites, of, err));
    if (self->checks_origins) {
        self->unrelated = FX_NEW(&self->arena, bool, of->count);
        FX_TRY(self->unrelated ? fx_check_origins(of, self->unrelated, err)
                               : fx_out_of_memory(err));
    }

    for (size_t i = 0; of->adds_updates && i < of->count; i++) {
        fx_model **place;
        FX_TRY(new_place(self, &place, err));
        FX_TRY(fx_sum_new(place, of->base, sites[i], err));
        sites[i] = *place;
    }
    return FX_OK;
}

fx_status fx_align_fill(fx_alignment *self, fx_aggregation *of, fx_error *err)
{
    const fx_model **sites, *all;
    FX_TRY(check_names(self, of, err));
    FX_TRY(take_over(self, of, &sites, err));
    FX_TRY(unite(self, of, &all, err));
    for (size_t i = 0; i < of->count; i++)
        FX_TRY(fill(self, &sites[i], all, of->base, err));
    return FX_OK;
}

fx_status fx_align_complete(fx_alignment *self, const fx_model **model, fx_error *err)
{
    fx_model **place;
    if (!self->rest || !first_missing(*model, self->rest))
        return FX_OK;
    FX_TRY(conform(self, model, self->rest, err)); /* A glob may have left out a second name. */
    FX_TRY(new_place(self, &place, err));
    FX_TRY(fx_model_complete(place, *model, self->rest, err));
    FX_TRY(fx_model_inherit_ties(*place, (const fx_model *[]){*model, self->rest}, 2,
                                 &(fx_context){.threads = 1}, err));
    *model = *place;
    return FX_OK;
}

void fx_alignment_release(fx_alignment *self)
{
    while (self->made_count)
        fx_model_free(self->made[--self->made_count]);
    fx_arena_release(&self->arena);
}
