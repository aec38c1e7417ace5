use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use esker_cold::CpuPool;
use futures::poll;

#[tokio::test]
async fn a_panic_becomes_an_error_and_the_thread_lives_on() {
    let pool = CpuPool::new(1);
    let error = pool.run::<()>(|| panic!("out of cheese")).await.unwrap_err();
    assert!(error.message.contains("out of cheese"), "{error}");
    assert_eq!(pool.run(|| 2).await, Ok(2));
}

#[tokio::test]
async fn queued_work_whose_caller_left_is_skipped() {
    let (pool, ran) = (CpuPool::new(1), Arc::new(AtomicBool::new(false)));
    let (release, released) = mpsc::channel();
    let mut busy = Box::pin(pool.run(move || released.recv().unwrap()));
    assert!(poll!(&mut busy).is_pending());
    let flag = ran.clone();
    assert!(poll!(Box::pin(pool.run(move || flag.store(true, Ordering::SeqCst)))).is_pending());
    release.send(()).unwrap();
    busy.await.unwrap();
    pool.run(|| ()).await.unwrap();
    assert!(!ran.load(Ordering::SeqCst));
}
