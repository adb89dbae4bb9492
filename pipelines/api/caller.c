/* The library's version, and a caller's options. */
#include "core/base/pool.h"
#include "pipelines/api/api.h"

const char *fx_version(void)
{
    return FX_VERSION;
}

/* The caller's header may be older or newer than ours. */
static fx_status copy_options(fx_options *copy, const fx_options *options, size_t size,
                              fx_error *err)
{
    if (size < FX_RELEASE1_OPTIONS_SIZE)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "pass sizeof(fx_options)",
                                 "no release has options of %zu bytes", size);
    for (size_t i = sizeof *copy; i < size; i++)
        if (((const uint8_t *)options)[i] != 0)
            return fx_fail_with_hint(err, FX_ERR_USAGE, "install a later libfx",
                                     "an option is set that libfx %s does not have", FX_VERSION);
    memcpy(copy, options, FX_MIN(size, sizeof *copy));
    return FX_OK;
}

fx_status fx_caller_init(fx_caller *caller, const fx_options *options, size_t options_size,
                         fx_error *err)
{
    fx_options given = {0};
    if (options)
        FX_TRY(copy_options(&given, options, options_size, err));
    caller->ctx = (fx_context){.threads = given.threads ? given.threads : fx_cpu_count(),
                               .warn = given.warn,
                               .user = given.user};
    caller->bases = given.bases;
    if (!given.key_file)
        return FX_OK;
    const char **files = FX_NEW(&caller->arena, const char *, 1);
    if (!files || !(files[0] = fx_arena_strdup(&caller->arena, given.key_file)))
        return fx_out_of_memory(err);
    caller->keys = (fx_keyring){.files = files, .file_count = 1};
    return FX_OK;
}

void fx_caller_release(fx_caller *caller)
{
    fx_keyring_release(&caller->keys);
    fx_arena_release(&caller->arena);
}
