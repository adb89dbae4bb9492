/* What several groups of rules ask about a plan and its workspace. Nothing here reports. */
#include <glob.h>

#include "core/base/path.h"
#include "plans/check/check.h"

const fx_node *fx_check_setting(const fx_check *c, const char *section, const char *key)
{
    const fx_node *outer = fx_node_get(fx_node_get(c->plan->root, section), key);
    return outer && !fx_streq(section, "network") ? outer : fx_plan_setting(c->plan, section, key);
}

double fx_check_number(const fx_check *c, const char *section, const char *key, double fallback)
{
    const fx_node *value = fx_check_setting(c, section, key);
    return fx_node_is_number(value) || fx_node_is(value, FX_NODE_BOOL) ? value->number : fallback;
}

const fx_class *fx_check_class_of(const fx_check *c, const char *section)
{
    const char *template = fx_node_text(fx_plan_template(c->plan, section));
    return template ? fx_class_find(section, template) : NULL;
}

bool fx_check_class_is(const fx_check *c, const char *section, const char *names)
{
    const fx_class *class = fx_check_class_of(c, section);
    return class && fx_word_in(class->name, names);
}

bool fx_check_class_is_fx(const fx_check *c, const char *section)
{
    const fx_class *class = fx_check_class_of(c, section);
    return class && class->is_fx;
}

const fx_node *fx_check_site_deltas(const fx_check *c)
{
    const fx_node *flag = fx_check_setting(c, "collaborator", "use_delta_updates");
    if (!flag || c->release < FX_1_8 || fx_is_inherited(flag)) {
        const fx_node *old = fx_check_setting(c, "collaborator", "delta_updates");
        flag = old ? old : flag;
    }
    return flag && flag->number != 0 && !fx_plan_has_fx_classes(c->plan) ? flag : NULL;
}

bool fx_check_is_evaluation(const fx_check *c)
{
    const fx_node *selected = fx_check_setting(c, "assigner", "selected_task_group");
    const fx_node *groups = fx_check_setting(c, "assigner", "task_groups");
    if (!selected && groups && groups->count == 1)
        selected = fx_node_find(groups, "0.name");
    return selected && fx_streq(selected->text, "evaluation");
}

bool fx_check_is_analytics(const fx_check *c)
{
    const fx_node *tasks = fx_node_get(c->plan->root, "tasks");
    for (size_t i = 0; tasks && i < tasks->count; i++) {
        const fx_node *function = fx_node_get(tasks->entries[i].value, "function");
        if (function && fx_streq(function->text, "analytics"))
            return true;
    }
    return false;
}

size_t fx_check_glob(fx_check *c, const char *start, const char *ending, const char ***paths)
{
    fx_buf pattern = {0};
    for (const char *at = fx_check_path(c, start); *at; at++)
        fx_buf_printf(&pattern, *at == '/' ? "%c" : "\\%c", *at);
    fx_buf_puts(&pattern, ending);

    glob_t found = {0};
    c->out_of_memory |= glob(fx_buf_text(&pattern), GLOB_BRACE, NULL, &found) == GLOB_NOSPACE;
    *paths = FX_NEW(&c->report->arena, const char *, found.gl_pathc);
    c->out_of_memory |= pattern.failed || !*paths;
    size_t count = c->out_of_memory ? 0 : found.gl_pathc;
    for (size_t i = 0; i < count; i++)
        (*paths)[i] = fx_check_text(c, "%s", found.gl_pathv[i]);
    globfree(&found);
    fx_buf_release(&pattern);
    return c->out_of_memory ? 0 : count;
}

const char *fx_module_path(fx_check *c, const char *template)
{
    const char *dot = strrchr(template, '.');
    char *module = fx_arena_copy(&c->plan->arena, template, dot ? (size_t)(dot - template) : 0);
    c->out_of_memory |= !module;
    for (char *at = module; at && (at = strchr(at, '.'));)
        *at = '/';
    return fx_check_path(c, module ? module : "");
}

const char *fx_read_module(fx_check *c, const char *template, fx_arena *arena)
{
    if (!template || !fx_starts_with(template, "src."))
        return NULL;
    const char *module = fx_module_path(c, template), *path = fx_check_text(c, "%s.py", module);
    if (fx_path_is_folder(module) || !fx_path_is_file(path))
        return NULL;
    fx_source source;
    fx_error problem;
    fx_status st = fx_source_read(&source, path, arena, &(fx_mark){0}, &problem);
    c->out_of_memory |= st == FX_ERR_NOMEM;
    return st == FX_OK ? source.text : NULL;
}

const char *fx_check_runner(const fx_check *c)
{
    return fx_node_text(fx_plan_template(c->plan, "task_runner"));
}
