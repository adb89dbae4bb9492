/* Writes a workspace. Every template is two classes, one plan, and a pipeline's section. */
#include "plans/workspace.h"
#include "plans/build.h"

#include <sys/stat.h>
#include <unistd.h>

#include "core/base/outfile.h"
#include "core/base/path.h"
#include "core/keys/key.h"
#include "plans/plan.h"

/* Defines a string that holds a file. */
#define EMBED(name, path)                                                            \
    extern const char fx_text_##name[] __attribute__((visibility("hidden")));        \
    __asm__(".pushsection .rodata\n.globl fx_text_" #name "\n.hidden fx_text_" #name \
            "\nfx_text_" #name ":\n"                                                 \
            ".incbin \"plans/templates/" path "\"\n.byte 0\n.popsection")

EMBED(stock_classes, "workspace/stock-classes.yaml");
EMBED(fx_classes, "workspace/fx-classes.yaml");
EMBED(settings, "workspace/settings.yaml");
EMBED(plan, "workspace/plan.yaml");
EMBED(cols, "workspace/cols.yaml");
EMBED(data, "workspace/data.yaml");
EMBED(gitignore, "workspace/gitignore");
EMBED(requirements, "workspace/requirements.txt");
EMBED(marker, "workspace/marker");

#define KEY_FILE "keys/model.key"

/* The templates that are not a single stage. */
static const struct {
    const char *name, *spec;
    bool has_fx_classes;
} composed[] = {
    {"chain", "zstd:narrow=true+encrypted:key_file=" KEY_FILE, false},
    {"federation", "quantize:bits=1+encrypted:key_file=" KEY_FILE, true},
};

const char *fx_template_name(size_t index)
{
    for (const fx_stage *const *stage = fx_stages; *stage; stage++)
        if (index-- == 0)
            return (*stage)->name;
    return index < FX_COUNT(composed) ? composed[index].name : NULL;
}

static fx_status check_writable(const fx_setting *setting, const char *text, fx_error *err)
{
    if (setting->is_path && !fx_key_is_public_line(text) && fx_key_looks_secret(text))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "name the file that holds it",
                                 "'%s' holds a key itself, and keys are never in a plan",
                                 setting->name);
    if (!fx_utf8_valid(fx_span_of(text)))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "choose another name",
                                 "'%s' is not UTF-8, and a plan can hold nothing else",
                                 setting->name);
    return FX_OK;
}

static fx_status check_step_writable(const fx_step *step, fx_error *err)
{
    for (size_t i = 0; i < step->stage->setting_count; i++)
        for (size_t t = 0; t < step->values[i].text_count; t++)
            FX_TRY(check_writable(&step->stage->settings[i], step->values[i].texts[t], err));
    return FX_OK;
}

/* Gives a step the setting, if it has one of that name and it was left out. */
static fx_status fill_in(fx_step *step, const char *name, const char *text, fx_arena *arena,
                         fx_error *err)
{
    const fx_value *value = fx_step_value(step, name);
    if (!value || value->given)
        return FX_OK;
    return fx_step_set(step, &step->stage->settings[value - step->values], text, arena, err);
}

/* OpenFL averages in float64, and every party must be able to decrypt. */
static fx_status fit_for_openfl(fx_pipeline *pipeline, fx_arena *arena, fx_error *err)
{
    for (size_t i = 0; i < pipeline->count; i++) {
        FX_TRY(check_step_writable(&pipeline->steps[i], err));
        FX_TRY(fill_in(&pipeline->steps[i], "key_file",
                       pipeline->steps[i].stage->masks ? "keys/site.key" : KEY_FILE, arena, err));
    }
    return fill_in(&pipeline->steps[0], "narrow", "true", arena, err);
}

fx_status fx_template_parse(fx_template *template, const char *text, fx_arena *arena, fx_error *err)
{
    *template = (fx_template){0};
    for (size_t i = 0; i < FX_COUNT(composed); i++) {
        if (fx_streq(text, composed[i].name)) {
            template->has_fx_classes = composed[i].has_fx_classes;
            return fx_pipeline_parse(&template->pipeline, composed[i].spec, arena, err);
        }
    }
    const fx_stage *stage = fx_stage_find(text);
    if (stage && stage->workspace_settings)
        text = fx_arena_printf(arena, "%s:%s", text, stage->workspace_settings);
    FX_TRY(text ? fx_pipeline_parse(&template->pipeline, text, arena, err) : fx_out_of_memory(err));
    /* Under a lossy chain, OpenFL's own classes send most tensors past the pipeline, and they
     * never give it a tensor's name. Nor can they mask. */
    const fx_pipeline *pipeline = &template->pipeline;
    template->has_fx_classes = (fx_pipeline_is_lossy(pipeline) && fx_pipeline_encrypts(pipeline)) ||
                               fx_pipeline_has_globs(pipeline) || pipeline->steps[0].stage->masks;
    return fit_for_openfl(&template->pipeline, arena, err);
}

typedef struct {
    const char *path, *text;
    bool gives_way; /* To one that the folder already has. The text is then NULL. */
} file;

static fx_status place_file(file *f, const char *folder, fx_arena *arena, fx_error *err)
{
    struct stat info;
    f->path = fx_path_join(arena, folder, f->path);
    if (!f->path || !f->text)
        return fx_out_of_memory(err);
    if (lstat(f->path, &info) != 0)
        return FX_OK;
    if (!f->gives_way)
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            FX_HINT("choose another folder with %s, or move that file away", fx_option("prefix")),
            "'%s' already exists, and a new workspace replaces nothing", f->path);
    f->text = NULL;
    return FX_OK;
}

static fx_status make_folder(const char *folder, const char *name, fx_arena *arena, fx_error *err)
{
    const char *path = fx_path_join(arena, folder, name);
    return path ? fx_path_make_folder(path, err) : fx_out_of_memory(err);
}

static fx_status write_all_or_none(const file *files, size_t count, fx_error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (!files[i].text)
            continue;
        fx_status st =
            fx_write_file(files[i].path, (fx_outfile_options){0}, fx_span_of(files[i].text), err);
        if (st != FX_OK) {
            while (i--)
                if (files[i].text)
                    unlink(files[i].path);
            return st;
        }
    }
    return FX_OK;
}

/* From this release on, OpenFL's aggregator keeps every round in local_state/tensor.db. */
static const fx_release first_with_checkpoints = FX_1_8;
static const fx_release first_with_fx_classes = FX_1_6;

static const char *plan_text(const fx_template *template, fx_release release, fx_arena *arena)
{
    const char *section = fx_pipeline_section(&template->pipeline, arena);
    if (!section)
        return NULL;
    bool would_leak =
        release >= first_with_checkpoints && fx_pipeline_encrypts(&template->pipeline);
    return fx_arena_printf(
        arena,
        "# 'fx-pipelines plan validate' checks this file, and 'fx-pipelines plan print' shows it "
        "with\n"
        "# OpenFL's defaults filled in.\n\n%s%s%s\n%s%s%s",
        template->has_fx_classes ? fx_text_fx_classes : fx_text_stock_classes, fx_text_settings,
        would_leak
            ? "    persist_checkpoint: false # tensor.db would hold every round in the clear\n"
            : "",
        fx_text_plan, section,
        template->has_fx_classes ? "  " FX_EXACT_INIT
                                   ": true # 'fx plan initialize' keeps every bit\n"
                                 : "");
}

/* A requirements.txt that the folder has stays, and later commands would go by it. */
static fx_status check_release(const char *folder, const fx_template *template, fx_release release,
                               fx_arena *arena, fx_error *err)
{
    fx_label version;
    fx_release required;
    FX_TRY(fx_requirements_read(&version, folder, arena, err));
    if (version.text[0] && !(fx_release_parse(version.text, &required) && required == release))
        return fx_fail_with_hint(err, FX_ERR_DATA, "change that line, or choose another folder",
                                 "'%s/" FX_REQUIREMENTS "' names OpenFL %s, and not 1.%d", folder,
                                 version.text, release);
    if (template->has_fx_classes && release < first_with_fx_classes)
        return fx_fail_with_hint(err, FX_ERR_DATA, "choose a later release, or another template",
                                 "fx's classes need OpenFL 1.%d or later, and not 1.%d",
                                 first_with_fx_classes, release);
    return FX_OK;
}

fx_status fx_workspace_create(const char *folder, const fx_template *template, fx_release release,
                              fx_arena *arena, fx_error *err)
{
    FX_TRY(check_release(folder, template, release, arena, err));
    const char *requirements = fx_arena_printf(arena, "%sopenfl==%s\n", fx_text_requirements,
                                               fx_requirements_version(release).text);
    /* OpenFL's `workspace export` fails without the last two. */
    file files[] = {
        {FX_PLAN_PATH, .text = plan_text(template, release, arena)},
        {"plan/cols.yaml", .text = fx_text_cols},
        {"plan/data.yaml", .text = fx_text_data},
        {".gitignore", .text = fx_text_gitignore},
        {FX_REQUIREMENTS, requirements, .gives_way = true},
        {".workspace", fx_text_marker, .gives_way = true},
    };
    for (size_t i = 0; i < FX_COUNT(files); i++)
        FX_TRY(place_file(&files[i], folder, arena, err));
    FX_TRY(make_folder(folder, "plan", arena, err));
    FX_TRY(make_folder(folder, "save", arena, err));
    FX_TRY(make_folder(folder, "local_state", arena, err));
    return write_all_or_none(files, FX_COUNT(files), err);
}
