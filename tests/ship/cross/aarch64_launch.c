/* Makes one call of a kernel, on the memory in the file "image", and writes that back.
 *
 * The image starts with the number of threads and of arguments, then the arguments, and then what
 * each is: a number, a place in the image, or one of this program's addresses.
 */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef void Task(int64_t begin, int64_t end, void *arguments);
Task kernel, run_crew, ROUTINES;
static Task *const routines[] = {ROUTINES};

typedef struct {
    Task *task;
    int64_t index;
    void *arguments;
} Share;

static void *take(void *given)
{
    Share *share = given;
    share->task(share->index, share->index + 1, share->arguments);
    return NULL;
}

/* As torch_parallel_for, for the two threads that the tests use. */
static int32_t parallel_for(int64_t begin, int64_t end, int64_t grain, Task *task, void *arguments)
{
    Share first = {task, begin, arguments}, second = {task, end - 1, arguments};
    pthread_t helper;
    if (end - begin != 2 * grain || pthread_create(&helper, NULL, take, &second))
        abort();
    take(&first);
    return pthread_join(helper, NULL);
}

int main(void)
{
    FILE *file = fopen("image", "r+b");
    fseek(file, 0, SEEK_END);
    const size_t size = ftell(file);
    int64_t *image = aligned_alloc(64, size);
    rewind(file);
    if (fread(image, size, 1, file) != 1)
        return 1;
    const int64_t threads = image[0], count = image[1];
    const int64_t bases[] = {
        0, (int64_t)image, (int64_t)parallel_for, (int64_t)kernel, (int64_t)routines};
    int64_t *arguments = image + 2, *kinds = arguments + count;
    for (int64_t n = 0; n < count; n++)
        arguments[n] += bases[kinds[n]];
    run_crew(0, threads, arguments);
    rewind(file);
    return fwrite(image, size, 1, file) != 1 || fclose(file);
}
