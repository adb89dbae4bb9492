/* Usage: caller MODEL KEY_FILE
 * Its options end where readable memory does, so a library that reads one byte more crashes. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "pipelines/api/fx.h"

static fx_options *options_at_the_end_of_a_page(void)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + page, page, PROT_NONE) != 0)
        return NULL;
    return (fx_options *)(pages + page) - 1;
}

int main(int argc, char **argv)
{
    fx_options *options = options_at_the_end_of_a_page();
    if (argc != 3 || !options)
        return 2;
    *options = (fx_options){.threads = 2, .key_file = argv[2]};

    fx_error err;
    fx_pipe *sender = NULL, *receiver = NULL;
    fx_checkpoint *model = NULL;
    fx_array *array = NULL, *back = NULL;
    fx_packed *packed = NULL;
    fx_status st = fx_pipe_new(&sender, "zstd+encrypted", options, &err);
    if (st == FX_OK)
        st = fx_pipe_from_words(&receiver, (const char *[]){"encrypted", NULL}, options, &err);
    if (st == FX_OK)
        st = fx_checkpoint_open(&model, argv[1], options, &err);
    if (st == FX_OK)
        st = fx_checkpoint_read(model, 0, &array, &err);
    if (st == FX_OK)
        st = fx_pipe_forward(sender, array, &packed, &err);
    if (st == FX_OK)
        st = fx_pipe_backward(receiver, packed, &back, &err);
    if (st == FX_OK) {
        bool same = back->size == array->size && memcmp(back->data, array->data, array->size) == 0;
        printf("%s %s %zu %s\n", array->name, back->dtype, back->size, same ? "same" : "changed");
    } else {
        fprintf(stderr, "%s\n", err.message);
    }
    fx_array_free(back);
    fx_packed_free(packed);
    fx_array_free(array);
    fx_checkpoint_free(model);
    fx_pipe_free(receiver);
    fx_pipe_free(sender);
    return st != FX_OK;
}
