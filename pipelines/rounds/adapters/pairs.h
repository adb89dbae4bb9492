/* Finds the pairs of factors among the tensors of a round's members. */
#ifndef FX_PIPELINES_ROUNDS_ADAPTERS_PAIRS_H
#define FX_PIPELINES_ROUNDS_ADAPTERS_PAIRS_H

#include "pipelines/rounds/adapters/module.h"

typedef struct {
    const fx_model *const *models; /* The sites, and then any base. */
    size_t count, sites;
    fx_module *modules; /* What is found: their names, lengths and members, each of scale one. */
    size_t module_count;
} fx_pairs;

/* Refuses tensors that belong to an adapter which is no such product. */
fx_status fx_pairs_find(fx_pairs *pairs, fx_arena *arena, fx_error *err);

/* Whether the first `count` members, where they have it, agree in the tensor of this name. */
fx_status fx_members_agree(const fx_module *module, size_t count, const char *name, bool *agree,
                           fx_error *err);

#endif
