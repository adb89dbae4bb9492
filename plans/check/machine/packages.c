/* Rules for the Python packages that the run imports. */
#include <string.h>

#include "plans/check/machine/rules.h"
#include "plans/installed.h"

static fx_installed find(fx_check *c, const char *package)
{
    fx_installed found;
    fx_error problem;
    c->out_of_memory |= fx_installed_find(&found, package, &c->report->arena, &problem) != FX_OK;
    if (found.version)
        fx_add_fact(c, package, fx_check_text(c, "%s, in %s", found.version, found.folder));
    return found;
}

/* OpenFL's pipelines call reshape(newshape=), which NumPy 2.4 removed. OpenFL's classes also fall
 * back on one of them whenever the plan's is lossy. */
static void check_numpy(fx_check *c)
{
    const fx_pipeline *pipeline = &c->pipeline.pipeline;
    const char *version = find(c, "numpy").version;
    bool uses_openfls =
        !fx_plan_has_fx_classes(c->plan) &&
        (!pipeline->count || pipeline->steps[0].stage->module || fx_pipeline_is_lossy(pipeline));
    if (!version)
        fx_add_finding(c, FX_ERROR, FX_RULE_PACKAGE, fx_line_of(c, NULL), "pip install 'numpy<2.4'",
                       "NumPy is not installed beside OpenFL");
    else if (strverscmp(version, "2.4") >= 0)
        fx_add_finding(c, uses_openfls ? FX_ERROR : FX_NOTE, FX_RULE_PACKAGE, fx_line_of(c, NULL),
                       "pip install 'numpy<2.4'", "OpenFL's own pipelines crash with NumPy %s, %s",
                       version,
                       uses_openfls ? "and this run uses them" : "but this run does without them");
}

static void check_module(fx_check *c, const char *environment)
{
    const fx_node *root = c->plan->root, *user = NULL;
    for (size_t i = 0; !user && i < root->count; i++) {
        const fx_node *template = fx_node_get(root->entries[i].value, "template");
        if (template && fx_starts_with(template->text, "fx_pipelines."))
            user = template;
    }
    if (!user)
        return;
    static const char help[] = "install the wheel of fx " FX_VERSION " there, with pip";
    const char *version = find(c, "fx_pipelines").version;
    if (!version)
        fx_add_finding(c, FX_ERROR, FX_RULE_PACKAGE, user->at, help,
                       "the module fx_pipelines is not installed in '%s'", environment);
    else if (!fx_streq(version, FX_VERSION))
        fx_add_finding(c, FX_ERROR, FX_RULE_PACKAGE, user->at, help,
                       "'%s' has fx_pipelines %s, and this program is " FX_VERSION, environment,
                       version);
}

void fx_check_packages(fx_check *c)
{
    fx_installed openfl = find(c, "openfl");
    if (!openfl.version) {
        fx_add_finding(c, FX_ERROR, FX_RULE_PACKAGE, fx_line_of(c, NULL),
                       "activate the Python environment that will run it, or install it with pip",
                       "OpenFL is not installed in %s",
                       openfl.environment ? fx_check_text(c, "'%s'", openfl.environment)
                                          : "any environment on PATH");
        return;
    }
    fx_release release;
    if (!fx_release_parse(openfl.version, &release) || release != c->release)
        fx_add_finding(c, FX_ERROR, FX_RULE_PACKAGE, fx_line_of(c, NULL),
                       fx_check_text(c, "pip install 'openfl==1.%d.*'", c->release),
                       "'%s' has OpenFL %s, and the plan is for 1.%d", openfl.environment,
                       openfl.version, c->release);
    check_numpy(c);
    check_module(c, openfl.environment);
}
