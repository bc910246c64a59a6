//! framehop, told of every module that is loaded at its first walk.

use std::cell::RefCell;
use std::sync::LazyLock;

use findshlibs::{Segment, SharedLibrary, TargetSharedLibrary};
use framehop::{
    CacheNative, ExplicitModuleSectionInfo, MayAllocateDuringUnwind, Module, UnwindRegsNative,
    Unwinder, UnwinderNative,
};
use object::{Object, ObjectSection};
use unwind_cursor::{getcontext, native};

static UNWINDER: LazyLock<UnwinderNative<Vec<u8>, MayAllocateDuringUnwind>> = LazyLock::new(|| {
    LazyLock::force(&crate::stack::IN_LIBRARIES);
    let mut unwinder = UnwinderNative::new();
    TargetSharedLibrary::each(|library| {
        if let Some(module) = module(library) {
            unwinder.add_module(module);
        }
    });
    unwinder
});

fn module(library: &TargetSharedLibrary<'_>) -> Option<Module<Vec<u8>>> {
    let bytes = std::fs::read(library.name()).ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    let range = |name: &str| {
        file.section_by_name(name)
            .map(|section| section.address()..section.address() + section.size())
    };
    let data = |name: &str| Some(file.section_by_name(name)?.data().ok()?.to_vec());
    let sections = ExplicitModuleSectionInfo {
        text_svma: range(".text"),
        eh_frame_svma: range(".eh_frame"),
        eh_frame: data(".eh_frame"),
        eh_frame_hdr_svma: range(".eh_frame_hdr"),
        eh_frame_hdr: data(".eh_frame_hdr"),
        ..Default::default()
    };
    let code = library.segments().find(Segment::is_code)?;
    let start = code.actual_virtual_memory_address(library).0 as u64;
    let (name, bias) = (library.name().display().to_string(), library.virtual_memory_bias().0);
    Some(Module::new(name, start..start + code.len() as u64, bias as u64, sections))
}

pub(super) fn walk(ips: &mut [usize]) -> usize {
    thread_local! {
        static CACHE: RefCell<CacheNative<MayAllocateDuringUnwind>> = RefCell::default();
    }
    let context = getcontext();
    let [ip, sp, fp] = [native::IP, native::SP, native::FP]
        .map(|register| context.get_reg(register).expect("it is captured"));
    // Where it takes a wrong turn, it must not leave the stack, which ends at the thread's descriptor.
    // SAFETY: This only reads the thread pointer.
    let stack = sp..unsafe { libc::pthread_self() } as u64;
    let mut read = |address: u64| {
        // SAFETY: The address is on this thread's stack.
        stack
            .contains(&address)
            .then(|| unsafe { (address as *const u64).read_unaligned() })
            .ok_or(())
    };
    CACHE.with_borrow_mut(|cache| {
        let mut frames =
            UNWINDER.iter_frames(ip, UnwindRegsNative::new(ip, sp, fp), cache, &mut read);
        let mut len = 0;
        while let (Ok(Some(frame)), Some(place)) = (frames.next(), ips.get_mut(len)) {
            *place = frame.address() as usize;
            len += 1;
        }
        len
    })
}
