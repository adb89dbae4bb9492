/* Feeds a plan's section to the pipeline builder. `fx plan validate` runs this same code. */
#include "plans/build.h"

typedef struct {
    fx_plan *plan;
    fx_plan_pipeline *built;
    fx_flaw_fn *on_flaw;
    void *user;
    fx_error *err;
} builder;

/* Passes a rejection to the listener, and anything else through. */
static fx_status flaw(builder *b, fx_status st, fx_flaw kind, const fx_node *where)
{
    if (st != FX_ERR_DATA)
        return st;
    b->built->complete &= kind >= FX_FLAW_IGNORED_SETTING;
    return b->on_flaw(b->user, kind, where, b->err);
}

static fx_status misshapen(builder *b, const fx_node *where, const char *what, const char *wanted)
{
    fx_status st =
        fx_fail_with_hint(b->err, FX_ERR_DATA,
                          "a pipeline is 'template: CLASS', and perhaps 'settings:'; a chain lists "
                          "them under 'stages'",
                          "%s must be %s, and it is %s", what, wanted, fx_node_kind_name(where));
    return flaw(b, st, FX_FLAW_SHAPE, where);
}

static fx_status set_scalar(builder *b, fx_step *step, const fx_setting *setting,
                            const fx_node *value)
{
    bool wants_number = setting->type == FX_SETTING_INTEGER || setting->type == FX_SETTING_NUMBER;
    if (!fx_node_is_scalar(value) || value->kind == FX_NODE_NULL)
        return flaw(b,
                    fx_fail_with_hint(b->err, FX_ERR_DATA, setting->help, "'%s' cannot be %s",
                                      setting->name, fx_node_kind_name(value)),
                    FX_FLAW_VALUE, value);

    const char *text = value->text;
    if (setting->is_path && text[0] && !fx_key_is_public_line(text)) {
        if (fx_key_looks_secret(text))
            return flaw(b,
                        fx_fail_with_hint(
                            b->err, FX_ERR_DATA,
                            "make a new key, keep it in a file, and name the file here",
                            "'%s' holds a key itself, and keys are never in a plan", setting->name),
                        FX_FLAW_VALUE, value);
        text = fx_plan_resolve(b->plan, text);
    }
    fx_status st =
        text ? fx_step_set(step, setting, text, &b->plan->arena, b->err) : fx_out_of_memory(b->err);
    if (st == FX_OK && wants_number && value->kind == FX_NODE_TEXT && step->stage->module)
        return flaw(b,
                    fx_fail_with_hint(
                        b->err, FX_ERR_DATA,
                        "write it without quotes, and with a dot and a signed exponent: 1.0e-3",
                        "'%s' is the text '%s' to OpenFL, which fails on it", setting->name, text),
                    FX_FLAW_TEXT_FOR_NUMBER, value);
    return flaw(b, st, FX_FLAW_VALUE, value);
}

static fx_status set_entry(builder *b, fx_step *step, const fx_entry *entry)
{
    const fx_setting *setting;
    fx_status st = fx_stage_find_setting(step->stage, entry->key->text, &setting, b->err);
    if (st != FX_OK)
        return flaw(b, st, step->stage->module ? FX_FLAW_IGNORED_SETTING : FX_FLAW_UNKNOWN_SETTING,
                    entry->key);
    if (entry->value->kind == FX_NODE_NULL && !step->stage->module)
        return FX_OK; /* Python's None asks fx's classes for the default. */
    if (setting->type != FX_SETTING_LIST || entry->value->kind != FX_NODE_LIST)
        return set_scalar(b, step, setting, entry->value);
    for (size_t i = 0; i < entry->value->count; i++)
        FX_TRY(set_scalar(b, step, setting, entry->value->entries[i].value));
    return FX_OK;
}

static fx_status add_component(builder *b, const fx_node *component, bool in_chain);

static fx_status set_chain_entry(builder *b, const fx_entry *entry)
{
    if (!fx_streq(entry->key->text, "stages"))
        return flaw(b,
                    fx_fail_with_hint(b->err, FX_ERR_DATA, "it takes only 'stages'",
                                      "a chain has no setting '%s'", entry->key->text),
                    FX_FLAW_UNKNOWN_SETTING, entry->key);
    if (entry->value->kind != FX_NODE_LIST)
        return misshapen(b, entry->value, "'stages'", "a list");
    for (size_t i = 0; i < entry->value->count; i++)
        FX_TRY(add_component(b, entry->value->entries[i].value, true));
    return FX_OK;
}

static fx_status set_exact_init(builder *b, const fx_node *value)
{
    b->built->exact_init = value;
    if (value->kind == FX_NODE_BOOL || value->kind == FX_NODE_NULL)
        return FX_OK;
    return flaw(b,
                fx_fail_with_hint(b->err, FX_ERR_DATA, "write true or false",
                                  "'" FX_EXACT_INIT "' cannot be %s", fx_node_kind_name(value)),
                FX_FLAW_VALUE, value);
}

/* OpenFL passes a section's other keys to the class along with its settings. No step is a chain. */
static fx_status set_entries(builder *b, fx_step *step, const fx_node *component)
{
    const fx_node *settings = fx_node_get(component, "settings");
    if (!fx_node_is_null(settings) && settings->kind != FX_NODE_MAP)
        return misshapen(b, settings, "'settings'", "a mapping");
    bool takes_exact_init = component == fx_node_get(b->plan->root, FX_PIPELINE_SECTION) &&
                            (!step || !step->stage->module);
    const fx_node *maps[] = {settings, component};
    for (size_t m = 0; m < FX_COUNT(maps); m++) {
        for (size_t i = 0; maps[m] && i < maps[m]->count; i++) {
            const fx_entry *entry = &maps[m]->entries[i];
            if (takes_exact_init && fx_streq(entry->key->text, FX_EXACT_INIT))
                FX_TRY(set_exact_init(b, entry->value));
            else if (maps[m] == settings || !fx_word_in(entry->key->text, "template settings"))
                FX_TRY(step ? set_entry(b, step, entry) : set_chain_entry(b, entry));
        }
    }
    return FX_OK;
}

static fx_status add_component(builder *b, const fx_node *component, bool in_chain)
{
    if (component->kind != FX_NODE_MAP)
        return misshapen(b, component, in_chain ? "a stage" : "'" FX_PIPELINE_SECTION "'",
                         "a mapping");
    const fx_node *template = fx_node_get(component, "template");
    if (!template)
        return flaw(b,
                    fx_fail_with_hint(b->err, FX_ERR_DATA,
                                      "add one, such as 'template: fx_pipelines.ZstdPipeline'",
                                      "the pipeline has no 'template'"),
                    FX_FLAW_SHAPE, component);
    if (template->kind != FX_NODE_TEXT)
        return misshapen(b, template, "'template'", "the name of a class");
    if (!in_chain && fx_stage_is_custom(template->text)) {
        b->built->custom = template->text;
        return FX_OK;
    }
    if (!in_chain && fx_stage_is_chain(template->text)) {
        FX_TRY(set_entries(b, NULL, component));
        if (b->built->pipeline.count || !b->built->complete)
            return FX_OK;
        return flaw(b,
                    fx_fail_with_hint(b->err, FX_ERR_DATA, "list them under settings, as 'stages'",
                                      "the chain has no stages"),
                    FX_FLAW_CHAIN, template);
    }

    fx_step *step;
    fx_status st = fx_pipeline_add(&b->built->pipeline, template->text, &step, b->err);
    if (st != FX_OK)
        return flaw(b, st, fx_stage_find(template->text) ? FX_FLAW_CHAIN : FX_FLAW_UNKNOWN_CLASS,
                    template);
    FX_TRY(set_entries(b, step, component));
    return flaw(b, fx_step_check(step, b->err), FX_FLAW_VALUE, template);
}

fx_status fx_plan_build_with(fx_plan *plan, fx_plan_pipeline *built, fx_flaw_fn *on_flaw,
                             void *user, fx_error *err)
{
    builder b = {plan, built, on_flaw, user, err};
    const fx_node *section = fx_node_get(plan->root, FX_PIPELINE_SECTION);
    fx_step *step;
    *built = (fx_plan_pipeline){.complete = true};
    return section ? add_component(&b, section, false)
                   : fx_pipeline_add(&built->pipeline, "none", &step, err);
}

static fx_status stop_or_warn(void *ctx, fx_flaw kind, const fx_node *where, fx_error *problem)
{
    fx_status st = fx_fail_at(problem, FX_ERR_DATA, where->at);
    if (kind < FX_FLAW_IGNORED_SETTING)
        return st;
    if (kind == FX_FLAW_IGNORED_SETTING)
        fx_warn(ctx, "%s, so it is ignored; %s", problem->message, problem->hint);
    return FX_OK;
}

fx_status fx_plan_build(fx_plan *plan, fx_plan_pipeline *built, const fx_context *ctx,
                        fx_error *err)
{
    fx_suggestion nearest = {.word = FX_PIPELINE_SECTION};
    for (size_t i = 0; i < plan->root->count; i++)
        fx_suggest(&nearest, plan->root->entries[i].key->text);
    if (nearest.best && !fx_node_get(plan->root, FX_PIPELINE_SECTION))
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "rename it, or give the plan a section '" FX_PIPELINE_SECTION "' too",
            "'%s' has the section '%s', which is not '" FX_PIPELINE_SECTION
            "', and so it names no pipeline",
            plan->source->path, nearest.best);
    return fx_plan_build_with(plan, built, stop_or_warn, (void *)ctx, err);
}

fx_pipeline fx_plan_state_pipeline(const fx_plan *plan, const fx_pipeline *planned)
{
    return fx_plan_has_fx_classes(plan) ? fx_pipeline_exact(planned) : *planned;
}
