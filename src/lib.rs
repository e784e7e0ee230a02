//! The WinMad driver.
