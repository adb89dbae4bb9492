/* Writes a workspace. Every template is one plan, and then a pipeline's section. */
#include "plans/workspace.h"

#include <sys/stat.h>
#include <unistd.h>

#include "core/base/outfile.h"
#include "core/base/path.h"
#include "plans/plan.h"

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
EMBED(none, "pipelines/none.yaml");
EMBED(zstd, "pipelines/zstd.yaml");
EMBED(quantize, "pipelines/quantize.yaml");
EMBED(encrypted, "pipelines/encrypted.yaml");
EMBED(chain, "pipelines/chain.yaml");
EMBED(kc, "pipelines/kc.yaml");
EMBED(stc, "pipelines/stc.yaml");
EMBED(skc, "pipelines/skc.yaml");
EMBED(eden, "pipelines/eden.yaml");
EMBED(random_shift, "pipelines/random-shift.yaml");

/* In the order of FX_TEMPLATE_NAMES. */
static const char *const sections[] = {
    fx_text_none, fx_text_zstd, fx_text_quantize, fx_text_encrypted, fx_text_chain,
    fx_text_kc,   fx_text_stc,  fx_text_skc,      fx_text_eden,      fx_text_random_shift};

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
            err, FX_ERR_DATA, "choose another --prefix, or move that file away",
            "'%s' already exists, and a new workspace replaces nothing", f->path);
    return FX_OK;
}

static fx_status make_folder(const char *folder, const char *name, fx_arena *arena, fx_error *err)
{
    const char *path = fx_path_join(arena, folder, name);
    return path ? fx_path_make_folder(path, err) : fx_out_of_memory(err);
}

static fx_status create(const char *folder, const char *section, fx_arena *arena, fx_error *err)
{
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

fx_status fx_workspace_create(const char *folder, size_t template, fx_error *err)
{
    fx_arena arena = {0};
    fx_status st = create(folder, sections[template], &arena, err);
    fx_arena_release(&arena);
    return st;
}
