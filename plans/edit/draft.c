/* Edits are placed in the uniform text, and made in the file's own bytes. */
#include "plans/edit/draft.h"

#include <unistd.h>

#include "core/base/input.h"
#include "core/base/limits.h"
#include "core/base/outfile.h"
#include "core/base/path.h"
#include "plans/plan.h"

fx_status fx_draft_reread(fx_draft_file *draft, fx_error *err)
{
    fx_source *source = FX_NEW(&draft->arena, fx_source, 1);
    if (!source)
        return fx_out_of_memory(err);
    source->path = draft->path;
    draft->source = source;
    fx_mark *failed_at = &draft->yaml.failed_at;
    fx_status st =
        fx_source_decode(source, fx_buf_span(&draft->bytes), &draft->arena, failed_at, err);
    if (st == FX_OK)
        st = fx_yaml_parse(&draft->yaml, source, &draft->arena, err);
    return fx_fail_at(err, st, *failed_at);
}

fx_status fx_draft_open(fx_draft_file *draft, const char *path, fx_error *err)
{
    draft->path = path = fx_plan_file(&draft->arena, path);
    if (!path)
        return fx_out_of_memory(err);
    if (fx_path_exists(path) && !fx_path_is_file(path))
        return fx_fail_with_hint(err, FX_ERR_DATA, "name the plan's file",
                                 "'%s' is not a file that can be edited", path);
    FX_TRY(fx_lock_file(&draft->lock, path, err));
    FX_TRY(fx_read_file(path, FX_MAX_PLAN_SIZE, &draft->original, err));
    fx_buf_append(&draft->bytes, draft->original.data, draft->original.size);
    FX_TRY(fx_buf_check(&draft->bytes, err));
    FX_TRY(fx_draft_reread(draft, err));
    draft->before = draft->source;
    if (draft->yaml.root->kind != FX_NODE_MAP)
        return fx_fail_with_hint(err, FX_ERR_DATA, "a plan has sections, such as 'aggregator:'",
                                 "'%s' must be a mapping, and it is %s", path,
                                 fx_node_kind_name(draft->yaml.root));
    return FX_OK;
}

void fx_draft_release(fx_draft_file *draft)
{
    fx_lock_release(&draft->lock);
    fx_buf_release(&draft->original);
    fx_buf_release(&draft->bytes);
    fx_arena_release(&draft->arena);
}

static bool has_crlf_at(fx_span bytes, size_t at)
{
    return at + 1 < bytes.size && bytes.data[at] == '\r' && bytes.data[at + 1] == '\n';
}

static size_t offset_in_file(const fx_draft_file *draft, size_t offset)
{
    size_t at = draft->source->had_bom ? 3 : 0;
    for (; offset; offset--)
        at += 1 + has_crlf_at(fx_buf_span(&draft->bytes), at);
    return at;
}

/* As the line before that place ends, or else the first. */
static const char *line_end_near(fx_span bytes, size_t at)
{
    const uint8_t *end = memrchr(bytes.data, '\n', at);
    end = end ? end : memchr(bytes.data, '\n', bytes.size);
    if (!end)
        return memchr(bytes.data, '\r', bytes.size) ? "\r" : "\n";
    return end > bytes.data && end[-1] == '\r' ? "\r\n" : "\n";
}

fx_status fx_draft_replace(fx_draft_file *draft, size_t start, size_t end, const char *text,
                           fx_error *err)
{
    fx_span old = fx_buf_span(&draft->bytes);
    size_t from = offset_in_file(draft, start), to = offset_in_file(draft, end);
    const char *line_end = line_end_near(old, from);
    fx_buf bytes = {0};
    fx_buf_append(&bytes, old.data, from);
    for (; *text; text++)
        fx_buf_append(&bytes, *text == '\n' ? line_end : text,
                      *text == '\n' ? strlen(line_end) : 1);
    fx_buf_append(&bytes, old.data + to, old.size - to);
    fx_buf_release(&draft->bytes);
    draft->bytes = bytes;
    return fx_buf_check(&bytes, err);
}

fx_status fx_draft_check_file(const fx_draft_file *draft, fx_error *err)
{
    const char *path = draft->source->path;
    if (access(path, W_OK) != 0)
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "edit the plan that it was frozen or copied from",
                                 "'%s' is read-only", path);
    fx_buf now = {0};
    fx_status st = fx_read_file(path, FX_MAX_PLAN_SIZE, &now, err);
    if (st == FX_OK && !fx_span_equal(fx_buf_span(&now), fx_buf_span(&draft->original)))
        st = fx_fail_with_hint(err, FX_ERR_DATA, "run the command again",
                               "'%s' was changed while fx was editing it", path);
    fx_buf_release(&now);
    return st;
}

fx_status fx_draft_commit(const fx_draft_file *draft, fx_error *err)
{
    FX_TRY(fx_draft_check_file(draft, err));
    return fx_write_file(draft->path, (fx_outfile_options){.replace = true},
                         fx_buf_span(&draft->bytes), err);
}
