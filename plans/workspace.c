/* Writes a workspace. Every template is one plan, and then a pipeline's section. */
#include "plans/workspace.h"

#include <sys/stat.h>
#include <unistd.h>

#include "core/base/outfile.h"
#include "core/base/path.h"
#include "plans/plan.h"
#include "plans/section.h"

/* Defines a string that holds a file. */
#define EMBED(name, path)                                                            \
    extern const char fx_text_##name[] __attribute__((visibility("hidden")));        \
    __asm__(".pushsection .rodata\n.globl fx_text_" #name "\n.hidden fx_text_" #name \
            "\nfx_text_" #name ":\n"                                                 \
            ".incbin \"plans/templates/" path "\"\n.byte 0\n.popsection")

EMBED(plan, "workspace/plan.yaml");
EMBED(cols, "workspace/cols.yaml");
EMBED(data, "workspace/data.yaml");
EMBED(gitignore, "workspace/gitignore");

/* The one template that is not a single stage. */
static const char chain_name[] = "chain",
                  chain_spec[] = "zstd:narrow=true+encrypted:key_file=keys/model.key";

const char *fx_template_name(size_t index)
{
    for (const fx_stage *const *stage = fx_stages; *stage; stage++) {
        if (index-- == 0)
            return (*stage)->name;
        if (fx_streq((*stage)->name, "encrypted") && index-- == 0)
            return chain_name;
    }
    return NULL;
}

fx_status fx_template_pipeline(fx_pipeline *pipeline, const char *name, fx_arena *arena,
                               fx_error *err)
{
    const fx_stage *stage = fx_stage_find(name);
    const char *spec = fx_streq(name, chain_name) ? chain_spec : name;
    if (stage && stage->workspace_settings)
        spec = fx_arena_printf(arena, "%s:%s", name, stage->workspace_settings);
    return spec ? fx_pipeline_parse(pipeline, spec, arena, err) : fx_out_of_memory(err);
}

typedef struct {
    const char *path, *text;
} file;

static fx_status place_file(file *f, const char *folder, fx_arena *arena, fx_error *err)
{
    struct stat info;
    f->path = fx_path_join(arena, folder, f->path);
    if (!f->path || !f->text)
        return fx_out_of_memory(err);
    if (lstat(f->path, &info) == 0)
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            "choose another folder with " FX_OPTION("prefix") ", or move that file away",
            "'%s' already exists, and a new workspace replaces nothing", f->path);
    return FX_OK;
}

static fx_status make_folder(const char *folder, const char *name, fx_arena *arena, fx_error *err)
{
    const char *path = fx_path_join(arena, folder, name);
    return path ? fx_path_make_folder(path, err) : fx_out_of_memory(err);
}

static fx_status create(const char *folder, const fx_pipeline *pipeline, fx_arena *arena,
                        fx_error *err)
{
    const char *section = fx_pipeline_section(pipeline, arena);
    if (!section)
        return fx_out_of_memory(err);
    file files[] = {{FX_PLAN_PATH, fx_arena_printf(arena, "%s%s", fx_text_plan, section)},
                    {"plan/cols.yaml", fx_text_cols},
                    {"plan/data.yaml", fx_text_data},
                    {".gitignore", fx_text_gitignore}};
    for (size_t i = 0; i < FX_COUNT(files); i++)
        FX_TRY(place_file(&files[i], folder, arena, err));
    FX_TRY(make_folder(folder, "plan", arena, err));
    FX_TRY(make_folder(folder, "save", arena, err));

    for (size_t i = 0; i < FX_COUNT(files); i++) {
        fx_status st =
            fx_write_file(files[i].path, (fx_outfile_options){0}, fx_span_of(files[i].text), err);
        if (st != FX_OK) {
            while (i--)
                unlink(files[i].path);
            return st;
        }
    }
    return FX_OK;
}

fx_status fx_workspace_create(const char *folder, const fx_pipeline *pipeline, fx_error *err)
{
    fx_arena arena = {0};
    fx_status st = create(folder, pipeline, &arena, err);
    fx_arena_release(&arena);
    return st;
}
