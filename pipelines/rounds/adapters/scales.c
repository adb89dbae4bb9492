/* A wrong scale ruins an adapter without a sign, so whatever leaves one in doubt is refused. */
#include "pipelines/rounds/adapters/scales.h"

static const char give_folders[] =
    "give each adapter as PEFT's folder, with its adapter_config.json";

fx_status fx_adapters_read_configs(fx_adapters *self, const fx_round_request *given, fx_error *err)
{
    fx_adapter_config *configs = self->configs;
    for (size_t i = 0; i < self->pairs.count; i++) {
        bool is_base = i == given->count;
        if (is_base && !configs[0].root)
            break;
        FX_TRY(fx_adapter_config_read(&configs[i], is_base ? given->base : given->sites[i],
                                      &self->arena, err));
        if (configs[i].root && configs[0].root)
            FX_TRY(fx_adapter_config_check_like(&configs[i], &configs[0], err));
        else if (!is_base && (configs[i].root || configs[0].root))
            return fx_fail_with_hint(err, FX_ERR_DATA, give_folders,
                                     "'%s' has a config, and '%s' has none to give its scale",
                                     given->sites[configs[i].root ? i : 0]->path,
                                     given->sites[configs[i].root ? 0 : i]->path);
    }
    return FX_OK;
}

/* PEFT saves a module's tensors under its name in the wrapped model. */
static fx_adapter_scaling *name_modules(fx_adapters *self)
{
    static const char wrapper[] = "base_model.model.";
    fx_adapter_scaling *named = FX_NEW(&self->arena, fx_adapter_scaling, self->pairs.module_count);
    for (size_t m = 0; named && m < self->pairs.module_count; m++) {
        const char *stem = self->pairs.modules[m].stem;
        stem += fx_starts_with(stem, wrapper) ? strlen(wrapper) : 0;
        named[m].name = fx_arena_copy(&self->arena, stem, strlen(stem) - fx_ends_with(stem, "."));
        if (!named[m].name)
            return NULL;
    }
    return named;
}

static fx_status take_scales(fx_adapters *self, size_t index, fx_adapter_scaling *said,
                             fx_error *err)
{
    const fx_adapter_config *config = &self->configs[index];
    FX_TRY(fx_adapter_config_look_up(config, said, self->pairs.module_count, err));
    for (size_t m = 0; m < self->pairs.module_count; m++) {
        fx_member *member = &self->pairs.modules[m].members[index];
        member->scale = said[m].scale;
        if (member->rank && member->rank != said[m].rank)
            return fx_fail_with_hint(err, FX_ERR_DATA,
                                     "give the config that was saved with it; or, for a stack of "
                                     "experts, merge the adapter into its model",
                                     "'%s' gives '%s' the rank %zu, and its factors have %zu",
                                     config->path, said[m].name, said[m].rank, member->rank);
    }
    return FX_OK;
}

/* Factors with no config are taken to have the scale of the others, which a rank of their own would
 * make unlikely. */
static fx_status assume_scales(const fx_adapters *self, fx_module *module, fx_error *err)
{
    const fx_member *lead = module->lead;
    for (size_t i = 0; i < module->count; i++) {
        fx_member *member = &module->members[i];
        if (self->configs[i].root || !member->rank)
            continue;
        member->scale = lead->scale;
        if (member->rank != lead->rank)
            return fx_fail_with_hint(err, FX_ERR_DATA, give_folders,
                                     "the LoRA rank of '%s' is %zu in '%s' and %zu in '%s', and no "
                                     "config gives their scales",
                                     module->names[FX_RIGHT], member->rank, member->model->path,
                                     lead->rank, lead->model->path);
    }
    return FX_OK;
}

static bool is_like_lead(const fx_module *module, const fx_member *member)
{
    return !member->rank ||
           (member->rank == module->lead->rank && member->scale == module->lead->scale);
}

static bool all_are_like_lead(const fx_module *module, size_t members)
{
    for (size_t i = 0; i < members; i++)
        if (!is_like_lead(module, &module->members[i]))
            return false;
    return true;
}

static fx_status choose_rank(fx_module *module, const fx_strategy *strategy, size_t sites,
                             fx_error *err)
{
    size_t wanted = (size_t)strategy->settings[FX_RANK];
    module->rank = wanted && wanted != FX_FULL_RANK ? wanted : module->lead->rank;
    /* With one factor the same everywhere, the product is linear in the other. */
    if (module->rank == module->lead->rank && all_are_like_lead(module, module->count))
        for (fx_side side = FX_LEFT; !module->is_plain && side <= FX_RIGHT; side++)
            FX_TRY(fx_members_agree(module,
                                    sites + (module->base && strategy->settings[FX_CLIP] > 0),
                                    module->names[side], &module->is_plain, err));
    if (module->is_plain)
        return FX_OK;
    if (wanted == FX_FULL_RANK) { /* What a clip takes from a site, the base makes up for. */
        size_t unused = module->base && strategy->settings[FX_CLIP] == 0 ? module->base->rank : 0;
        module->rank = FX_MIN(module->directions - unused,
                              FX_MIN(module->lengths[FX_LEFT], module->lengths[FX_RIGHT]));
    }
    if (FX_MAX(module->directions, module->rank) <= FX_MOST_DIRECTIONS)
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA, "aggregate the sites in groups, and then the groups, at a lower rank",
        "'%s' would take %zu directions, and fx handles up to %d", module->names[FX_RIGHT],
        FX_MAX(module->directions, module->rank), FX_MOST_DIRECTIONS);
}

/* Three things depend on a module's scale, and are not in its product: the `alpha` that kohya's
 * scripts store, a bias of the second factor, and what an initialisation took out of the base. */
static fx_status check_scale_is_free(fx_adapters *self, const fx_module *module, fx_error *err)
{
    const char *alpha = fx_arena_printf(&self->arena, "%salpha", module->stem);
    const char *bias = fx_arena_printf(&self->arena, "%slora_B.bias", module->stem);
    const fx_member *lead = module->lead;
    bool keeps_rank = module->rank == lead->rank, agree;
    FX_TRY(alpha && bias ? fx_members_agree(module, module->count, alpha, &agree, err)
                         : fx_out_of_memory(err));
    if (!agree || (!keeps_rank && fx_model_find(lead->model, alpha)))
        return fx_fail_with_hint(
            err, FX_ERR_DATA, give_folders,
            "tensor '%s' of '%s' holds a scale, so it and the rank must be the "
            "same at all sites and in the result",
            alpha, lead->model->path);
    const char *start = fx_adapter_config_changed_base(&self->configs[0]);
    if (start && !(keeps_rank && all_are_like_lead(module, module->count)))
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            "convert them to plain LoRA, with PEFT's path_initial_model_for_weight_conversion",
            "'%s' was initialised by '%s', which changes the base model by the rank and the scale, "
            "and those differ for '%s'",
            self->configs[0].path, start, module->names[FX_RIGHT]);
    for (size_t i = 0; i < self->pairs.sites && fx_model_find(lead->model, bias); i++)
        if (module->members[i].rank && module->members[i].scale != lead->scale)
            return fx_fail_with_hint(err, FX_ERR_DATA,
                                     "with lora_bias, give all sites one ratio of lora_alpha to r",
                                     "tensor '%s' has another scale in '%s' than in '%s'", bias,
                                     module->members[i].model->path, lead->model->path);
    return FX_OK;
}

/* How a site's config would load the result. */
typedef enum { LOADS_NOTHING, LOADS_WRONGLY, LOADS_RIGHTLY } loading;

static loading loading_by(const fx_pairs *pairs, size_t site)
{
    loading result = LOADS_RIGHTLY;
    for (const fx_module *each = pairs->modules; each < pairs->modules + pairs->module_count;
         each++) {
        if (each->members[site].rank != each->rank)
            return LOADS_NOTHING;
        if (each->members[site].scale != each->lead->scale)
            result = LOADS_WRONGLY;
    }
    return result;
}

/* A config also says which modules are adapted and saved, so it must be that of a member with all
 * the tensors. */
static bool has_every_tensor(const fx_adapters *self, const fx_model *model)
{
    for (size_t i = 0; i < self->pairs.count; i++)
        for (size_t t = 0; self->configs[i].root && t < self->pairs.models[i]->count; t++)
            if (!fx_model_find(model, self->pairs.models[i]->tensors[t].name))
                return false;
    return true;
}

static fx_status choose_config(fx_adapters *self, fx_adapter_scaling *modules, fx_error *err)
{
    const fx_pairs *pairs = &self->pairs;
    fx_adapter_config *whole = NULL, *right = NULL;
    bool can_mislead = false;
    for (size_t i = 0; i < pairs->sites; i++) {
        loading how = loading_by(pairs, i);
        can_mislead |= how == LOADS_WRONGLY;
        if (right || !has_every_tensor(self, pairs->models[i]))
            continue;
        whole = whole ? whole : &self->configs[i];
        right = how == LOADS_RIGHTLY ? &self->configs[i] : NULL;
    }
    if (!whole)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "give all sites the same target_modules and modules_to_save",
            "neither '%s' nor another site's config covers all the tensors", self->configs[0].path);
    for (size_t m = 0; m < pairs->module_count; m++) {
        modules[m].rank = pairs->modules[m].rank;
        modules[m].scale = pairs->modules[m].lead->scale;
    }
    if (!right)
        FX_TRY(fx_adapter_config_restate(whole, modules, pairs->module_count, err));
    self->summary.like_config = right && !can_mislead ? right->path : NULL;
    self->summary.config = fx_adapter_config_text(right ? right : whole, &self->arena);
    return self->summary.config ? FX_OK : fx_out_of_memory(err);
}

fx_status fx_adapters_settle(fx_adapters *self, const fx_strategy *strategy, fx_error *err)
{
    const fx_pairs *pairs = &self->pairs;
    fx_adapter_scaling *named = name_modules(self);
    if (!named)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < pairs->count; i++)
        if (self->configs[i].root)
            FX_TRY(take_scales(self, i, named, err));
    for (fx_module *each = pairs->modules; each < pairs->modules + pairs->module_count; each++) {
        FX_TRY(assume_scales(self, each, err));
        FX_TRY(choose_rank(each, strategy, pairs->sites, err));
        FX_TRY(check_scale_is_free(self, each, err));
        self->products += !each->is_plain;
        self->summary.rank = FX_MAX(self->summary.rank, each->rank);
    }
    return self->configs[0].root ? choose_config(self, named, err) : FX_OK;
}
