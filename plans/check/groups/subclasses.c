/* Rules for a plan that names fx's aggregator or collaborator: what they refuse to start with. */
#include "plans/check/check.h"

/* A class of the workspace's own may derive from fx's, so that is only noted. */
static void check_partner(fx_check *c, const char *section, const char *partner, const char *name)
{
    if (!fx_check_class_is_fx(c, section) || fx_check_class_is_fx(c, partner))
        return;
    const fx_node *theirs = fx_plan_template(c->plan, partner),
                  *ours = fx_plan_template(c->plan, section);
    if (theirs && !fx_check_class_of(c, partner))
        fx_add_finding(c, FX_NOTE, FX_RULE_FX_CLASSES, theirs->at,
                       fx_check_text(c, "it must derive from '" FX_CLASSES_MODULE ".%s'", name),
                       "the %s is fx's, and fx cannot tell whether this %s is", section, partner);
    else
        fx_add_finding(
            c, FX_ERROR, FX_RULE_FX_CLASSES,
            (theirs && !fx_is_inherited(theirs) ? theirs : ours)->at,
            fx_check_text(c, "set the %s's template to '" FX_CLASSES_MODULE ".%s'", partner, name),
            "the %s is fx's and the %s is not, so neither can read what the other sends", section,
            partner);
}

static void check_own_pipeline(fx_check *c)
{
    const fx_pipeline *pipeline = &c->pipeline.pipeline;
    if (!c->pipeline.complete || (pipeline->count && pipeline->steps[0].stage->codec))
        return;
    const fx_node *named = fx_plan_template(c->plan, FX_PIPELINE_SECTION);
    const char *party = fx_check_class_is_fx(c, "aggregator") ? "aggregator" : "collaborator";
    bool may_derive = c->pipeline.custom != NULL;
    fx_add_finding(c, may_derive ? FX_WARNING : FX_ERROR, FX_RULE_FX_CLASSES,
                   (named ? named : fx_plan_template(c->plan, party))->at,
                   "use zstd, quantize, encrypted or a chain of them",
                   "fx's classes need one of fx's pipelines, and the plan has %s",
                   named ? fx_check_text(c, "'%s'", named->text) : "none");
}

static void check_no_flower(fx_check *c)
{
    const fx_entry *connector = fx_node_entry(c->plan->root, "connector");
    const fx_node *interop = fx_check_setting(c, "collaborator", "interop_mode");
    if (connector || (interop && interop->number != 0))
        fx_add_finding(c, FX_ERROR, FX_RULE_FX_CLASSES, (connector ? connector->key : interop)->at,
                       "use OpenFL's own classes",
                       "fx's classes do not run a Flower app through OpenFL, and refuse to start");
}

void fx_check_subclasses(fx_check *c)
{
    if (!fx_plan_has_fx_classes(c->plan))
        return;
    check_partner(c, "aggregator", "collaborator", "Collaborator");
    check_partner(c, "collaborator", "aggregator", "Aggregator");
    check_own_pipeline(c);
    check_no_flower(c);
}
