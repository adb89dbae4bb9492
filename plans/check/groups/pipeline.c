/* Rules for the pipeline section. The builder itself finds most of them. */
#include "pipelines/stages/masked.h"
#include "plans/check/check.h"

#define USE_FX_CLASSES "use the classes of " FX_CLASSES_MODULE

/* Below this most values are sent as zero, and only a residual brings them back. */
static const double least_stock_bits = 1;

static fx_status report_flaw(void *user, fx_flaw flaw, const fx_node *where, fx_error *problem)
{
    static const fx_rule rules[] = {
        [FX_FLAW_SHAPE] = FX_RULE_WRONG_TYPE,
        [FX_FLAW_UNKNOWN_CLASS] = FX_RULE_UNKNOWN_CLASS,
        [FX_FLAW_UNKNOWN_SETTING] = FX_RULE_UNKNOWN_SETTING,
        [FX_FLAW_VALUE] = FX_RULE_BAD_VALUE,
        [FX_FLAW_CHAIN] = FX_RULE_CHAIN_ORDER,
        [FX_FLAW_IGNORED_SETTING] = FX_RULE_UNKNOWN_SETTING,
        [FX_FLAW_TEXT_FOR_NUMBER] = FX_RULE_FLOAT_AS_TEXT,
    };
    fx_check *c = user;
    bool ignored = flaw == FX_FLAW_IGNORED_SETTING;
    if (!fx_holds_secret(c, where->at))
        fx_add_finding(c, ignored ? FX_WARNING : FX_ERROR, rules[flaw], where->at, problem->hint,
                       "%s%s", problem->message, ignored ? "; OpenFL silently ignores it" : "");
    return FX_OK;
}

static void check_importable(fx_check *c, const fx_node *template)
{
    const fx_stage *stage = fx_stage_find(template->text);
    if (strchr(template->text, '.') || !(stage || fx_stage_is_chain(template->text)))
        return;
    fx_label full = stage ? fx_stage_template(stage) : (fx_label){FX_CHAIN_TEMPLATE};
    fx_add_finding(c, FX_WARNING, FX_RULE_SHORT_NAME, template->at,
                   fx_check_text(c, "write '%s'", full.text),
                   "fx knows the short name '%s', but OpenFL cannot import it", template->text);
    fx_offer_fix(c, template, full.text);
}

/* What OpenFL's own classes make of a lossy pipeline. */
static void check_lossy(fx_check *c, const fx_node *template)
{
    if (fx_pipeline_encrypts(&c->pipeline.pipeline))
        fx_add_finding(
            c, FX_ERROR, FX_RULE_LOSSY_ENCRYPTION, template->at,
            USE_FX_CLASSES ", or chain zstd with encrypted",
            "under a lossy chain, OpenFL encrypts only the deltas of one direction, and sends the "
            "first model and all else without this encryption");

    if (fx_pipeline_has_globs(&c->pipeline.pipeline))
        fx_add_finding(c, FX_ERROR, FX_RULE_BAD_VALUE, template->at,
                       USE_FX_CLASSES ", or remove it",
                       "'exclude' cannot work, since OpenFL's own classes give no tensor's name");

    const fx_value *bits = fx_pipeline_value(&c->pipeline.pipeline, "bits");
    if (bits && bits->given && bits->number < least_stock_bits)
        fx_add_finding(c, FX_ERROR, FX_RULE_LOW_RATE, template->at, USE_FX_CLASSES ", or more bits",
                       "OpenFL's own classes forget what %g bits a value lose, and save best and "
                       "last at that rate",
                       bits->number);

    const fx_node *treatment = fx_check_setting(c, "collaborator", "opt_treatment");
    if (fx_node_text(treatment) && fx_streq(treatment->text, "CONTINUE_GLOBAL"))
        fx_add_finding(c, FX_ERROR, FX_RULE_LOSSY_OPTIMIZER, treatment->at,
                       USE_FX_CLASSES ", CONTINUE_LOCAL, or a lossless pipeline",
                       "under CONTINUE_GLOBAL the optimizer's state passes through the lossy "
                       "pipeline, which can ruin training with Adam");

    const fx_node *whole = fx_check_setting(c, "aggregator", "use_delta_updates");
    if (!fx_check_site_deltas(c))
        fx_add_finding(
            c, FX_WARNING, FX_RULE_LOSSY_DELTAS, template->at,
            fx_check_text(c, "set the collaborator's %sdelta_updates to true",
                          c->release >= FX_1_8 ? "use_" : ""),
            "the pipeline is lossy and the collaborator's delta updates are off, so uploads "
            "are not compressed");
    if (fx_node_is(whole, FX_NODE_BOOL) && whole->number == 0)
        fx_add_finding(
            c, FX_ERROR, FX_RULE_LOSSY_DELTAS, whole->at,
            "turn them on, or use a lossless pipeline",
            "the pipeline is lossy and the aggregator's delta updates are off, so the whole "
            "model is quantized each round");
}

/* It goes before the key `template`, in a section of either style. */
static void offer_exact_init(fx_check *c, const fx_node *section)
{
    const fx_node *key = fx_node_entry(section, "template")->key;
    bool is_flow = section->at.source->text[fx_mark_offset(section->at)] == '{';
    if (key->at.length == key->size)
        fx_offer_fix(c, key,
                     fx_check_text(c, FX_EXACT_INIT ": true%s%*stemplate", is_flow ? ", " : "\n",
                                   is_flow ? 0 : (int)key->at.column - 1, ""));
}

static void check_exact_init(fx_check *c, const fx_node *section, const fx_node *template)
{
    const fx_pipeline *pipeline = &c->pipeline.pipeline;
    const fx_node *given = c->pipeline.exact_init;
    bool is_on = given && given->number != 0, has_fx_classes = fx_plan_has_fx_classes(c->plan);
    if (!pipeline->count || !pipeline->steps[0].stage->codec ||
        (!fx_pipeline_is_lossy(pipeline) && fx_pipeline_stored_dtype(pipeline, FX_F64) == FX_F64))
        return;
    if (has_fx_classes && !is_on) {
        fx_add_finding(c, FX_WARNING, FX_RULE_EXACT_INIT, given ? given->at : template->at,
                       "set '" FX_EXACT_INIT ": true' beside the template",
                       "OpenFL's 'fx plan initialize' would write a lossy init file");
        if (!given)
            offer_exact_init(c, section);
    } else if (is_on && !has_fx_classes && fx_check_class_of(c, "aggregator")) {
        fx_add_finding(c, FX_WARNING, FX_RULE_EXACT_INIT, given->at,
                       USE_FX_CLASSES ", or remove it",
                       "with '" FX_EXACT_INIT "', OpenFL's own classes send every tensor exactly");
    }
}

void fx_check_pipeline(fx_check *c)
{
    const fx_node *section = fx_node_get(c->plan->root, FX_PIPELINE_SECTION),
                  *template = fx_node_get(section, "template");
    fx_error problem;
    if (section && section->kind != FX_NODE_MAP)
        return; /* Reported with the other sections. */
    c->out_of_memory |=
        fx_plan_build_with(c->plan, &c->pipeline, report_flaw, c, &problem) != FX_OK;
    if (!section || !fx_node_text(template))
        return;
    check_importable(c, template);
    if (fx_pipeline_masks(&c->pipeline.pipeline) && !fx_plan_has_fx_classes(c->plan)) {
        fx_add_finding(c, FX_ERROR, FX_RULE_FX_CLASSES, template->at, USE_FX_CLASSES,
                       "OpenFL's own classes read each site's tensors, so they cannot mask them");
        return;
    }
    check_exact_init(c, section, template);
    /* To OpenFL, RandomShift is lossless. */
    if (!fx_plan_has_fx_classes(c->plan) && fx_pipeline_is_lossy(&c->pipeline.pipeline) &&
        c->pipeline.pipeline.steps[0].stage != &fx_stage_random_shift)
        check_lossy(c, template);
}
